"""Predicted time and `--time`. The rates are set by hand wherever a figure matters, so no test reads a clock."""

import os
from dataclasses import replace

import pytest
from PIL import Image

from tests.asking import noise, request, runner_for
from tests.images.making import video
from tests.kit import make_pair
from tests.program import start, vlmcli
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.survey import plan_items, survey
from vlmcli.images import as_source, probe
from vlmcli.machine.cpus import CpuMeter, CpuUse
from vlmcli.planning.timing import CPU
from vlmcli.procedures import running
from vlmcli.session.request import question
from vlmcli.session.scheduling import timekeeper
from vlmcli.session.startup import rates
from vlmcli.session.startup.link import Link
from vlmcli.session.startup.rates import RateBook
from vlmcli.settings import Settings
from vlmcli.system.units import format_duration

ENCODE = ("encode", CPU)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    vision = {"width": 1024, "heads": 16, "layers": 4, "feed_forward": 4096}
    text = {"width": 1024, "layers": 4, "heads": 8, "feed_forward": 4096, "context": 32768}
    return make_pair(tmp_path_factory.mktemp("wide"), vision=vision, text=text, sparse=True)


@pytest.fixture
def own_rates(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMCLI_PROFILE_DIR", str(tmp_path / "profiles"))


def at_rate(runner, operations):
    forecast = runner.forecast
    fixed = replace(forecast.rates, operations=dict.fromkeys(forecast.rates.operations, operations), corrections={})
    runner._planner.forecast = replace(forecast, rates=fixed, startup_seconds=1.0)
    return runner


def test_the_encoders_work_is_that_of_its_shape(wide):
    with runner_for(wide, plan_only=True) as runner:
        patches = 64 * 64
        cost = runner.pair.vision.cost(patches * 14**2)
    assert cost.attention == pytest.approx(4 * 4 * 1024 * patches**2, rel=0.02)
    layers, merger = 4 * 12 * 1024**2, (4096**2 + 4096 * 1024) / 4
    assert cost.products == pytest.approx(2 * patches * (layers + merger), rel=0.05)


def test_time_gives_the_most_detail_that_fits_and_never_fails(wide):
    with at_rate(runner_for(wide, plan_only=True), 1e10) as runner:

        def planned(**options):
            return runner.with_startup(runner.plan(request(runner, ["1400x1400"], **options)))

        whole, timed = planned(), planned(time="20s")
        (image,) = timed.images
        assert (whole.images[0].limited_by, image.limited_by) == (None, "time")
        more = planned(resize=(image.used_width + 28,) * 2)
        assert timed.estimated_seconds <= 20 < more.estimated_seconds < whole.estimated_seconds
        assert "to fit the time allowed" in timed.notices[0]
        assert planned(time="1h").images == planned(time="1s", fit="error").images == whole.images

        hopeless = planned(time="0.5s")
        assert hopeless.images[0].tokens == 16  # This family's least.
        assert "more than --time allows" in hopeless.notices[-1]
        again = runner.plan(request(runner, ["1400x1400"]), seen=True)
        assert again.estimated_seconds < whole.estimated_seconds / 20

        at_rate(runner, 1e7)
        assert planned().images == whole.images  # Without --time, speed changes nothing.
        assert planned(time="20s").images[0].tokens < image.tokens


def test_a_clip_loses_frames_to_fit_the_time(wide, tmp_path):
    video(tmp_path / "clip.mp4", [Image.new("RGB", (448, 448), colour) for colour in ("red", "green", "blue", "white")])
    frames = probe(as_source(tmp_path / "clip.mp4"), None, 4)
    with at_rate(runner_for(wide, plan_only=True), 1e10) as runner:
        record = runner.plan(question(frames, "What?", runner.settings.updated({"time": "12s"})))
    assert 0 < len(record.images) < len(frames)
    assert any("fit the time allowed" in notice for notice in record.notices)


def test_corrections_come_from_the_likest_runs_and_outlast_a_slow_one(own_rates, monkeypatch):
    monkeypatch.setattr(rates, "usable_cpus", lambda: 8)

    def book(**options):
        return RateBook(Settings(**options))

    def correction(**options):
        return book(**options).rates((), Link(Settings())).corrections[ENCODE]

    for value in (1.2, 9.0):
        book(threads=1).note({ENCODE: value})
    assert correction(threads=1) == correction(threads=4) == 1.2
    book(threads=4).note({ENCODE: 1.6})
    assert (correction(threads=1), correction(threads=4)) == (1.2, 1.6)
    for _ in range(3):
        book(threads=1).note({ENCODE: 2.0})
    assert correction(threads=1) == 2.0


def test_other_kernels_are_measured_anew_and_once(own_rates, monkeypatch):
    asked = []

    class Engine:
        def ask(self, command, kind):
            asked.append(command.types)
            return kind(dict.fromkeys(command.types, 1e9 * len(asked)))

    def rate(kind):
        return RateBook(Settings()).rates([kind], Engine()).operations[kind]

    assert (rate("Q4_K"), rate("Q4_K"), rate("Q6_K"), len(asked)) == (1e9, 1e9, 1e9, 2)  # Whatever the drift between.
    monkeypatch.setattr(rates, "engine_identity", lambda: "another")
    assert rate("Q4_K") == 3e9


@pytest.mark.parametrize(("threads", "others", "learns"), [(2, 0, True), (2, 1000, False), (1, 1000, True)])
def test_a_run_corrects_the_rates_unless_its_threads_were_crowded(tiny, monkeypatch, threads, others, learns):
    noted = {}
    monkeypatch.setattr(timekeeper, "_SHORTEST_SECONDS", 1e-9)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(CpuMeter, "read", lambda _: CpuUse(own=0.5, others=others))
    monkeypatch.setattr(RateBook, "note", lambda _, values: noted.update(values))
    with runner_for(tiny, threads=threads, no_cache=True) as runner:
        running.run(runner, request(runner, [noise()]))
    assert (ENCODE in noted) == learns


def test_a_folders_time_is_that_of_its_items(tmp_path, wide, picture):
    for number, size in enumerate([(900, 700), (300, 200), (900, 700), (700, 900), (300, 200)]):
        picture(f"p/{number}.jpg", size)
    listing = Listing(("?",))
    listing.add_arguments([str(tmp_path / "p")])
    settings = Settings().updated(wide.options)
    items = sum(record.estimated_seconds for record in plan_items(settings, listing.entries(), None))
    with runner_for(wide, plan_only=True, threads=None) as runner:
        assert survey(settings, listing.entries(), None).seconds == pytest.approx(items + runner.startup_seconds, 0.01)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no pseudo-terminal")
def test_a_long_run_says_so_and_time_shortens_it(scripted, picture, own_rates):
    line = [picture(size=(280, 280)), *scripted("Hi!").flags, "-t", 1]
    assert "\ntime     about " in vlmcli("plan", *line).out
    RateBook(Settings(threads=1)).note({ENCODE: 1e6})
    ours, theirs = os.openpty()
    with start("run", *line, stderr=theirs) as run:
        os.close(theirs)
        assert run.communicate()[0] == b"Hi!\n"
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert shown.startswith("vlmcli: This takes about ")
    assert "With --time 20s" in shown
    assert "Loading the model" in shown
    record = vlmcli("run", *line, "--time", "20s", "--json").record
    assert (record["text"], record["images"][0]["limited_by"]) == ("Hi!", "time")


@pytest.mark.parametrize(("seconds", "text"), [(1.26, "1.3 s"), (9.97, "10 s"), (240, "4.0 min"), (36_000, "10 h")])
def test_durations(seconds, text):
    assert format_duration(seconds) == text
