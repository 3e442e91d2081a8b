"""The Python library. Its public names are those in `vlmcli.__all__`."""

import logging

from vlmcli.api.calls import Session, Stream, ask, plan, read
from vlmcli.api.suites import run_suite
from vlmcli.check.verdict import Verdict

__all__ = ["Session", "Stream", "Verdict", "ask", "plan", "read", "run_suite"]

logging.getLogger("vlmcli").addHandler(logging.NullHandler())  # The library never prints.
