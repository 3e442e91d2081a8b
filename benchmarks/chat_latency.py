"""Time to a chat's first token, turn by turn. The target: turn 10 takes at most 1.5 times as long as turn 2.

python -m benchmarks.chat_latency [MODEL]

Without a model it uses a random-weight one. The first turn brings a 12-megapixel photo.
"""

from __future__ import annotations

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy
import psutil
from PIL import Image

from benchmarks.measure import cpu_seconds, family_of, save
from tests.kit import Files, make_pair, text_model
from vlmcli.chat.conversation import Conversation
from vlmcli.images import as_source
from vlmcli.planning.admission import Workload
from vlmcli.session.runner import Runner
from vlmcli.settings.config import load_settings

TURNS, REPEATS, TARGET = 10, 5, 1.5


def speller(folder: Path) -> Files:
    """It writes only letters. Random bytes would not be text, and would come back as other tokens in the next turn."""
    language = text_model("qwen2vl", width=512, layers=6, heads=8, feed_forward=1536, vocabulary=288)
    output = numpy.zeros((288, 512))
    output[ord("a") : ord("z") + 1] = numpy.random.default_rng(0).normal(size=(26, 512))
    language.contents = {"output.weight": output}
    return make_pair(folder, language=language)


def time_turn(conversation: Conversation, text: str) -> dict[str, float]:
    members, marks = family_of(psutil.Process()), []

    def mark(_: str = "") -> None:
        if len(marks) < 2:
            marks.append((time.perf_counter(), cpu_seconds(members)))

    mark()
    usage = conversation.ask(text, mark, lambda _: None).usage
    mark()
    (started, spent), (ended, spent_after) = marks
    return {
        "seconds": ended - started,
        "cpu_seconds": spent_after - spent,
        "prompt_tokens": usage.prompt_tokens,
        "computed_tokens": usage.prompt_tokens - usage.cached_tokens,
    }


def talk(runner: Runner, photo: Path, repeat: int) -> list[dict[str, float]]:
    with closing(Conversation(runner)) as conversation:
        conversation.attach(as_source(photo))
        return [
            time_turn(conversation, f"Question {repeat}.{turn}: tell me one more thing about this picture.")
            for turn in range(TURNS)
        ]


def main(model: str | None = None) -> int:
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        Image.radial_gradient("L").resize((4000, 3000)).convert("RGB").save(photo)
        options = {"model": model} if model else speller(Path(folder)).options | {"threads": 1}
        settings = load_settings(options | {"detail": "low", "max_tokens": 16, "ignore_eos": True, "no_cache": True})
        with Runner(settings, Workload(jobs=1, keep_encoder_loaded=True, conversation=True)) as runner:
            runs = [talk(runner, photo, repeat) for repeat in range(REPEATS)]
    turns = [{name: round(median(run[turn][name] for run in runs), 4) for name in runs[0][0]} for turn in range(TURNS)]
    ratios = {name: round(turns[-1][name] / turns[1][name], 2) for name in ("seconds", "cpu_seconds") if turns[1][name]}
    for number, turn in enumerate(turns, 1):
        print(number, turn)
    print("turn 10 over turn 2:", ratios)
    described = model or "Qwen2-VL layout, random weights, 6 layers of width 512, 1 thread"
    save("chat_latency", {"model": described, "repeats": REPEATS, "turn_10_over_turn_2": ratios, "medians": turns})
    return int(ratios["seconds"] > TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
