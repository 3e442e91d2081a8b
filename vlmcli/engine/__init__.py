"""The supervisor, and the child process that runs llama.cpp. Only `child` imports the engine."""
