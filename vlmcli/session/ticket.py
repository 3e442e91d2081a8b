"""Import these from `vlmcli.session.runner`."""

from vlmcli.session.answer import OnText
from vlmcli.session.job_state import OnNotice

__all__ = ["OnNotice", "OnText"]
