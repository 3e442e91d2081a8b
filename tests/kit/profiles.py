"""Profiles for tests that plan without a runner."""

from contextlib import closing

from vlmcli.config import load_settings
from vlmcli.models.locate import locate
from vlmcli.session.link import Link
from vlmcli.session.profiles import profiled


def profiled_pair(files, **options):
    settings = load_settings(files.options | options)
    with closing(Link(settings)) as link:
        return profiled(locate(settings, download=False), settings, link)
