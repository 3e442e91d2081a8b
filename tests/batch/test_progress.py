from types import SimpleNamespace

import pytest

from vlmcli.batch.job import Tally
from vlmcli.batch.pace import Pace
from vlmcli.batch.results.stored import StoredRecord
from vlmcli.cli.terminal import output
from vlmcli.cli.terminal.batch_progress import BatchProgress
from vlmcli.record import Timings


def test_the_estimate_is_steady_although_items_finish_in_bursts():
    now, done, total = 0.0, 0, 160
    pace = Pace(lambda: now)
    assert pace.estimate(total, 16) is None
    for _ in range(6):
        now += 32 + 5 * (not done)
        for _ in range(16):
            pace.add(Timings(encode_s=1.5, decode_s=0.5, load_s=5 * (not done)))
            done += 1
            each, left = pace.estimate(total - done, 18)
            assert each == pytest.approx(2)
            assert left == pytest.approx(5 + 2 * total - now, rel=0.05)


def test_the_clock_corrects_the_engines_figure_and_work_left_takes_time():
    now = 0.0
    pace = Pace(lambda: now)
    for _ in range(100):
        now += 1
        pace.add(Timings(decode_s=4))  # Four workers, say.
    assert pace.estimate(50, 4) == pytest.approx((1, 50))
    now += 1000
    assert pace.estimate(2, 2)[1] > 0


def test_a_notice_names_its_file_unless_it_is_about_all(capsys):
    output.set_quiet(False)
    progress = BatchProgress(SimpleNamespace(tally=Tally(), sidecars=()), output.ProgressLine())
    progress.begin(["No GPU."])
    for page in range(1, 6):
        images, batch = [{"source": "d.pdf", "page": page}], {"path": "/d.pdf", "pages": 5}
        progress.tell(StoredRecord({"images": images, "batch": batch, "notices": ["No GPU.", "Odd date."]}), None)
    progress.summarise()
    assert capsys.readouterr().err.splitlines()[:5] == [
        "vlmcli: No GPU.",
        *(f"vlmcli: d.pdf page {page}: Odd date." for page in (1, 2, 3)),
        "vlmcli: Likewise for 2 more: Odd date.",
    ]
