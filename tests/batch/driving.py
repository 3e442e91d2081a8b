"""The command line in this process, which spares each test a start-up."""

import json
from contextlib import ExitStack
from dataclasses import replace

from PIL import Image

from tests.program import Outcome
from tests.systems import with_slashes
from vlmcli.batch.inputs.arguments import list_inputs
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.job import Batch
from vlmcli.batch.results.columns import columns_of, headings_for
from vlmcli.batch.results.file import open_results, read_results
from vlmcli.batch.resume.fingerprint import fingerprint
from vlmcli.cli.app import guarded
from vlmcli.images import image_record
from vlmcli.record import Record
from vlmcli.settings import Settings

COLOURS = ("red", "green", "blue", "yellow")


def command(capsys, *arguments, expect=0):
    capsys.readouterr()
    code = guarded(list(map(str, arguments)), completing=False)
    outcome = Outcome(code, *map(with_slashes, capsys.readouterr()))
    assert code == expect, outcome.err
    return outcome


def quick(pair):
    return [*pair.flags, "-t", "1", "-n", "4"]


def records_in(path):
    return [with_slashes(json.loads(line)) for line in path.read_text().splitlines()]


def names_in(path):
    return sorted(record["images"][0]["source"] for record in records_in(path))


def write_pictures(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("RGB", (56, 56), (number % 256, number * 37 % 256, 90)).save(folder / f"{number:03}.png")
    return [f"{folder.name}/{number:03}.png" for number in range(count)]


def write_document(path, pages=3):
    first, *rest = (Image.new("RGB", (60, 40), colour) for colour in COLOURS[:pages])
    first.save(path, save_all=True, append_images=rest)


def write_half_jpeg(path):
    Image.effect_noise((160, 160), 60).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def run_batch(paths, out, after_each=lambda done: None, settings=None, answer=None, sidecars=None, **options):
    """A real batch but for the model, whose answer is `answer(item)`: a dict of a record's fields."""
    settings, notices = settings or Settings(), []
    entries = list_inputs(Listing(("?",)), list(map(str, paths)))
    types = columns_of(settings, from_schema=bool(settings.schema))

    def answers(items, jobs):
        for item in items:
            if item.error:
                yield item, item.failure(item.error)
                continue
            image = replace(image_record(item.images[0]), sha256=item.images[0].source.sha256())
            own = {"text": f"Seen {item.entry.relative}", "finish_reason": "stop"} | (answer(item) if answer else {})
            yield item, Record(images=[image], **own)

    with ExitStack() as stack:
        headings = headings_for(types, with_confidence=bool(settings.fields))
        results = out and stack.enter_context(open_results(str(out), headings, on_notice=notices.append))
        options |= {"noted": {"columns": types} if types else {}, "sidecars": [sidecars(entries)] if sidecars else ()}
        work = Batch(entries, fingerprint(settings, ["?"]), settings, results=results, **options)
        for done, _ in enumerate(work.run(answers), 1):
            after_each(done)
    return work.tally, with_slashes(notices)


def stored(path):
    return [with_slashes(record.json) for _, record in read_results(str(path)) if record]


def sources_in(path):
    return sorted(fields["images"][0]["source"] for fields in stored(path))
