"""The real commands in this process, with a stand-in for the model: its answer names the file's content and page."""

import functools
from dataclasses import replace

import pytest

from tests.batch.driving import command
from vlmcli.cli.terminal import batch_progress
from vlmcli.images import image_record
from vlmcli.record import Block, Record


def answer_without_model(settings, on_progress, items, jobs, **hooks):
    for item in items:
        if item.error:
            yield item, item.failure(item.error)
            continue
        sha256 = item.images[0].source.sha256()
        text = f"seen{sha256[:8]} page{item.page or 1}"
        image = replace(image_record(item.images[0]), sha256=sha256)
        own = {"data": {field.name: text for field in settings.fields}} if settings.fields else {}
        blocks = [Block(kind="text", text=text)]
        yield item, Record(text=text, images=[image], blocks=blocks, finish_reason="stop", **own)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch_progress, "answer_here", answer_without_model)
    return functools.partial(command, capsys)
