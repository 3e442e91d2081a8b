"""Old names of `vlmcli.system.outputs`."""

from vlmcli.system.outputs import DiskFullError, explain_write_errors, is_draft, remove_drafts_of, replacing

__all__ = ["DiskFullError", "explain_write_errors", "is_sidecar_draft", "remove_drafts_of", "replacing"]


def is_sidecar_draft(name: str) -> bool:
    return is_draft(name, (".txt", ".xmp"))
