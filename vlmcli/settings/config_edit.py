"""Changes to the user's config file that leave the rest of it, comments included, as it is."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from vlmcli.settings import setting_name
from vlmcli.system.outputs import explain_write_errors, replacing
from vlmcli.system.textfiles import read_text, read_toml

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def stored_settings(path: Path) -> dict[str, object]:
    table = read_toml(path, "config file") if path.exists() else {}
    return {setting_name(key): value for key, value in table.items()}


def set_in_config(path: Path, values: Mapping[str, str], unset: Collection[str] = ()) -> None:
    """Earlier lines for these settings, and for those in `unset`, stay as comments. The file is saved as UTF-8."""
    exists = path.exists()
    lines = read_text(path, "config file").removesuffix("\n").split("\n") if exists and path.stat().st_size else []
    above: list[str] = []
    new = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()]
    for statement, table in _statements(lines):
        is_replaced = {*values, *unset}.intersection(map(setting_name, table))
        above += [f"# {line}" for line in statement] if is_replaced else statement
    line_end = "\r\n" if exists and b"\r" in path.read_bytes() else "\n"
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write("".join(line + line_end for line in (*above, *new, *lines[len(above) :])).encode())


def _statements(lines: list[str]) -> Iterator[tuple[list[str], dict[str, object]]]:
    """The shortest runs of lines that are TOML by themselves, up to the first table's heading."""
    statement: list[str] = []
    for line in lines:
        if not statement and line.lstrip().startswith("["):
            return
        statement.append(line)
        try:
            table = tomllib.loads("\n".join(statement))
        except tomllib.TOMLDecodeError:
            continue
        yield statement, table
        statement = []
