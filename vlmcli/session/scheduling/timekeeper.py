"""Compares each job's time with its forecast, so that later forecasts are better."""

from __future__ import annotations

import time
from dataclasses import replace

from vlmcli.engine.job_protocol import Finished
from vlmcli.planning.timing import CPU, Phase, Work, request_seconds, startup_seconds
from vlmcli.session.prepare.forecast import USUAL_ANSWER_TOKENS, Forecast, answer_kind
from vlmcli.session.scheduling.job_state import JobState
from vlmcli.session.startup.rates import RateBook

_SHORTEST_SECONDS = 0.1  # A shorter phase is mostly overhead, and says little about a longer one.
_LARGEST_START_ERROR = 3  # Beyond this, the command was doing something else, such as downloading.


class Timekeeper:
    """With `times_start`, this process is a command that was started for its first job."""

    def __init__(self, book: RateBook, threads: int, times_start: bool) -> None:
        self._book, self._threads = book, threads
        # The command's start time, not counting any waiting so far.
        self._started = time.monotonic() - time.process_time() if times_start else None

    def note(self, job: JobState, finished: Finished, forecast: Forecast) -> None:
        assert job.planned
        assert job.admitted
        assert job.meter
        planned, config, timings = job.planned, job.admitted.config, finished.timings
        started, self._started = self._started, None
        work = replace(work_done(planned.work, finished), answer_tokens=finished.completion_tokens)
        work = replace(work, text_tokens=max(1, finished.prompt_tokens - work.image_tokens))
        measured = {"encode": timings.encode_s, "prefill": timings.prefill_s}
        if config.sequences == 1 and not finished.drafted_tokens:
            measured["decode"] = timings.decode_s
        if timings.encode_s and work.encoded_share:  # Otherwise the projector was not loaded.
            measured["load"] = timings.load_s

        use = job.meter.read()
        is_crowded = use.is_crowded(self._threads)
        if is_crowded and (self._threads > 1 or config.gpu_layers or config.projector_device is not None):
            measured = {}  # Threads that wait for each other lose more than their share.
        scale = use.own_share if is_crowded else 1.0
        predicted = request_seconds(forecast.pair, forecast.rates, planned.budget, config, work)
        predicted |= startup_seconds(forecast.pair)
        samples: dict[Phase, float] = {
            phase: seconds * scale / nominal
            for phase, nominal in predicted.items()
            if min(nominal, seconds := measured.get(phase[0], 0)) >= _SHORTEST_SECONDS
        }
        if started and not is_crowded and job.attempt.number == 1 and not job.attempt.notices:
            in_engine = timings.load_s + timings.encode_s + timings.prefill_s + timings.decode_s
            ratio = (time.monotonic() - started - in_engine - work.decoding_seconds) / predicted["start", CPU]
            if 1 / _LARGEST_START_ERROR < ratio < _LARGEST_START_ERROR:
                samples["start", CPU] = ratio
        if samples and finished.finish_reason == "stop" and not planned.request.settings.choices:
            kind = answer_kind(planned.request)
            samples[kind] = (finished.completion_tokens - finished.reasoning_tokens) / USUAL_ANSWER_TOKENS[kind[0]]
        if samples:
            self._book.note(samples)


def work_done(work: Work, finished: Finished) -> Work:
    """Without what the cache has supplied."""
    bitmaps = sum(view.bitmaps for view in work.views)
    return replace(work, cached_tokens=finished.cached_tokens, encoded_share=finished.encoded_bitmaps / max(1, bitmaps))
