"""What vlmcli says it did. A notice that code acts on has a kind, so that nothing depends on its wording."""

from __future__ import annotations

import enum
from collections.abc import Iterable


class NoticeKind(enum.Enum):
    ENDING = enum.auto()  # One request's answer was cut or stopped.
    SIZE = enum.auto()  # An image was seen at less than its own size.


class Notice(str):
    """Text wherever it is shown or stored."""

    kind: NoticeKind

    def __new__(cls, text: str, kind: NoticeKind) -> Notice:
        notice = super().__new__(cls, text)
        notice.kind = kind
        return notice

    def __reduce__(self) -> tuple[type[Notice], tuple[str, NoticeKind]]:
        return Notice, (str(self), self.kind)


def without(notices: Iterable[str], *kinds: NoticeKind) -> list[str]:
    """Each of the other notices once, in order."""
    return list(dict.fromkeys(one for one in notices if not (isinstance(one, Notice) and one.kind in kinds)))
