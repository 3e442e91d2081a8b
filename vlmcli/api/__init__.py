"""The Python library. Its public names are those in `vlmcli.__all__`."""

from vlmcli.api.calls import Session, Stream, ask, plan

__all__ = ["Session", "Stream", "ask", "plan"]
