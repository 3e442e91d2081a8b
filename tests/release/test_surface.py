"""What programs rely on in each release is still there."""

import json
from pathlib import Path

import pytest

from tests.release import surface

HELD = {path.parent.name: json.loads(path.read_bytes()) for path in Path(__file__).parent.glob("v*/surface.json")}


def breaks(held, now, place=""):
    """Anything may be added, and a null may get a value."""
    if isinstance(held, dict) and isinstance(now, dict):
        return [one for key in held for one in breaks(held[key], now.get(key, "missing"), f"{place}/{key}")]
    if isinstance(held, list) and isinstance(now, list) and len(now) >= len(held):
        return [one for pair in zip(held, now, strict=False) for one in breaks(*pair, f"{place}[]")]
    return [] if held == now or (held is None and now != "missing") else [f"{place}: {held} is now {now}"]


def test_a_break_is_noticed():
    assert len(breaks({"a": [{"b": "str"}], "c": None, "d": [1]}, {"a": [{"b": "number"}], "d": [], "e": 1})) == 3


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_flags_settings_and_library_calls(release):
    assert breaks(HELD[release]["declared"], surface.declared()) == []


def test_json_exit_codes_routes_and_saved_chats(tmp_path, scripted):
    now = surface.observed(tmp_path, scripted("Hi"))
    assert [one for release, held in HELD.items() for one in breaks(held["observed"], now, release)] == []
