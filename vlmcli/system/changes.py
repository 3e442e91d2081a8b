"""When a file was last changed, which unlike its modification time no program can set back."""

from __future__ import annotations

import os
import sys

_BASIC_INFO, _CHANGE_TIME = 0, 3  # `FileBasicInfo`, and its fourth field.


def change_time(path: str | os.PathLike[str], status: os.stat_result) -> int:
    """In the system's own units. On Windows, `st_ctime` is when the file was created."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        info = (ctypes.c_int64 * 5)()
        with open(path, "rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            if ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info)):
                return int(info[_CHANGE_TIME])
    return status.st_ctime_ns
