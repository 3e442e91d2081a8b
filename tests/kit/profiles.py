"""Profiles for tests that plan without a runner."""

from contextlib import closing

from vlmcli.models.locate import locate
from vlmcli.session.startup.link import Link
from vlmcli.session.startup.profiles import profiled
from vlmcli.settings.config import load_settings


def profiled_pair(files, **options):
    settings = load_settings(files.options | options)
    with closing(Link(settings)) as link:
        return profiled(locate(settings, download=False), settings, link)
