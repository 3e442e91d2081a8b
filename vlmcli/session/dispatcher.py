"""Import this from `vlmcli.session.runner`."""

from vlmcli.session.job_loop import OnProgress

__all__ = ["OnProgress"]
