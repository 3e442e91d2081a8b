from vlmcli.cli.main import main

main()
