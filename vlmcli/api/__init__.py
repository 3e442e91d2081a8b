"""The Python library. Its public names are those in `vlmcli.__all__`."""

import logging

from vlmcli.api.calls import Session, Stream, ask, plan

__all__ = ["Session", "Stream", "ask", "plan"]

logging.getLogger("vlmcli").addHandler(logging.NullHandler())  # The library never prints.
