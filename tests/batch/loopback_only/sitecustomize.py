"""On the PYTHONPATH of a Ray test: every Python process refuses, and logs, a look-up or a socket beyond loopback."""

import os
import sys

_LOOPBACK = (None, "localhost", "127.0.0.1", "::1")


def _guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in _LOOPBACK:
        with open(os.environ["BEYOND_LOOPBACK_LOG"], "a") as log:
            log.write(f"{event} {host} {sys.argv[:1]}\n")
        raise OSError(f"{host} is not loopback")


sys.addaudithook(_guard)
