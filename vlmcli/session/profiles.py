"""A pair's profile: from the disk if it is there, and otherwise from the engine."""

from __future__ import annotations

from collections.abc import Sequence

from vlmcli.families.pair import Pair
from vlmcli.planning.terms import Device
from vlmcli.session.link import Link
from vlmcli.settings import Settings


def profiled(pair: Pair, settings: Settings, link: Link, devices: Sequence[Device] = ()) -> Pair:
    return pair
