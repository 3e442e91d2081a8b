import asyncio
import dataclasses
import gc
import inspect
import io
import itertools
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from PIL import Image

import vlmcli
from tests.program import engines, is_gone, wait_for
from vlmcli.api.keywords import AskKeywords, QuestionKeywords
from vlmcli.settings import QUESTION_SETTINGS, SETTING_NAMES

ASKING = "images=None, prompt=None, *, task=None, pages=None, **settings"
PLANNING = "images=None, prompt=None, *, size=None, task=None, pages=None, **settings"
ENDLESS = {"ignore_eos": True, "max_tokens": 4000, "temp": 1, "seed": 1}


@pytest.fixture(scope="module")
def session(tiny):
    with vlmcli.Session(**tiny.options, threads=1, max_tokens=6, parallel=2) as opened:
        yield opened


@pytest.fixture
def document(tmp_path):
    first, *rest = (Image.new("RGB", (56 * page, 56), "white") for page in (1, 2, 3))
    first.save(tmp_path / "three.tiff", save_all=True, append_images=rest)
    return tmp_path / "three.tiff"


def spelled(function):
    signature = inspect.signature(function)
    parameters = [one.replace(annotation=one.empty) for one in signature.parameters.values() if one.name != "self"]
    return str(inspect.Signature(parameters))[1:-1]


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def python(script, *arguments):
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=300)


def test_the_public_surface_is_exactly_this():
    calls = {"ask", "plan", "Session", "Stream", "read", "run_suite", "Verdict", "__version__"}
    errors = {"VlmError", "UsageError", "InputError", "ModelError", "DoesNotFitError", "ContextError", "EngineError"}
    records = {"Record", "ImageRecord", "ModelRecord", "MemoryRecord", "Usage", "Timings", "TokenLogprob", "Tile"}
    assert set(vlmcli.__all__) == set(dir(vlmcli)) == calls | errors | records | {"Failure", "Block", "Evidence"}
    assert all(issubclass(getattr(vlmcli, name), vlmcli.VlmError) for name in errors)
    assert all(dataclasses.is_dataclass(getattr(vlmcli, name)) for name in records | {"Failure", "Block", "Evidence"})
    assert public(vlmcli.Session) == ["ask", "batch", "close", "plan", "read", "stream"]
    assert public(vlmcli.Stream) == ["close", "record"]
    assert spelled(vlmcli.ask) == spelled(vlmcli.Session.ask) == spelled(vlmcli.Session.stream) == ASKING
    assert spelled(vlmcli.plan) == spelled(vlmcli.Session.plan) == PLANNING
    assert spelled(vlmcli.Session.batch) == "images, prompt=None, *, task=None, pages=None, **settings"
    assert spelled(vlmcli.Session) == "model=None, **settings"
    assert not hasattr(vlmcli, "Runner")


def test_the_typed_keywords_are_the_settings():
    assert set(AskKeywords.__annotations__) == set(SETTING_NAMES)
    assert set(QuestionKeywords.__annotations__) == set(QUESTION_SETTINGS)


def test_read_gives_each_page_as_markdown(scripted, sign, tmp_path):
    page = Image.open(sign)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("RGB", (99, 99), "white"), page])
    options = scripted("# Hi").options | {"threads": 1, "max_tokens": 8}
    records = list(vlmcli.read(tmp_path / "a.tif", **options))
    assert [(one.images[0].page, one.text.strip()) for one in records] == [(1, "# Hi"), (2, ""), (3, "# Hi")]
    with vlmcli.Session(**options) as opened:
        (record,) = opened.read(tmp_path / "a.tif", pages=3)
    assert [(block.kind, block.text) for block in record.blocks] == [("heading", "Hi")]
    with pytest.raises(vlmcli.InputError):
        vlmcli.read(tmp_path / "absent.pdf", **options)


def test_importing_loads_nothing_else(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys\nbefore = set(sys.modules)\nimport vlmcli\nprint(*set(sys.modules) - before)\n"
        "vlmcli.InputError, vlmcli.Record\nprint('vlmcli.api' in sys.modules)\n"
    )
    assert python(tmp_path / "script.py").stdout.split() == ["vlmcli", "False"]


def test_ask_answers_silently_and_leaves_no_child(scripted, picture, capfd, monkeypatch):
    monkeypatch.setenv("VLMCLI_VERBOSE", "1")
    before = engines()
    record = vlmcli.ask(
        picture(size=(280, 280)), "What?", **scripted("Hi!").options, ctx_size=128, max_tokens=8, threads=1
    )
    assert (record.text, record.finish_reason, record.error) == ("Hi!", "stop", None)
    assert "downscaled" in record.notices[0]
    assert tuple(capfd.readouterr()) == ("", "")
    assert engines() == before


def test_paths_bytes_and_pillow_images_give_one_answer(session, picture):
    path = picture()
    with Image.open(path) as image:
        forms = [path, str(path), path.read_bytes(), image, [path], iter([path])]
        records = [session.ask(form, "What?", logprobs=True) for form in forms]
    assert len({record.text for record in records}) == 1
    assert [record.images[0].source for record in records[1:4]] == [str(path), "<bytes>", "<image>"]
    assert session.ask(picture("b.png", colour="blue"), "What?", logprobs=True).logprobs != records[0].logprobs


def test_several_images_none_and_a_task(session, picture):
    both = session.ask([picture(), Image.new("RGB", (56, 28))], task="caption")
    assert [image.width for image in both.images] == [112, 56]
    assert both.prompt == "Describe this image in one sentence."
    assert session.ask(prompt="Hello").images == []


def test_a_document_is_never_cut_to_one_page(session, document, tiny):
    for call in (session.ask, session.stream, session.plan, lambda path: vlmcli.ask(path, **tiny.options)):
        with pytest.raises(vlmcli.UsageError, match=r"three\.tiff has several pages"):
            call(document)
    with Image.open(document) as image, pytest.raises(vlmcli.UsageError, match="TIFF of several pages"):
        session.ask(image)
    assert [(image.page, image.width) for image in session.ask(document, pages=2).images] == [(2, 112)]
    for pages, wanted in ((None, [1, 2, 3]), ("2-", [2, 3]), (range(1, 4, 2), [1, 3])):
        assert [record.images[0].page for record in session.batch(document, pages=pages)] == wanted


def test_a_batch_keeps_its_order_and_a_failure_costs_one_item(session, picture):
    items = [picture("a.png", (224, 224)), "absent.png", b"junk", [picture("b.png"), picture("c.png")], 7]
    records = list(session.batch(items, "What?"))
    assert [record.error and record.error.kind for record in records] == [None, "input", "input", None, "usage"]
    assert [len(record.images) for record in records] == [1, 1, 1, 2, 1]
    assert records[1].images[0].source == "absent.png"


def test_a_batch_reads_lazily_and_the_caller_may_reuse_its_image(session):
    def frames():
        canvas = Image.new("L", (56, 56))
        for shade in itertools.count():
            canvas.paste(shade, (0, 0, 56, 56))
            yield canvas

    assert len({record.images[0].sha256 for record in itertools.islice(session.batch(frames()), 4)}) == 4


def test_a_stream_is_the_answer_in_pieces(scripted):
    stream = vlmcli.Session(**scripted("Hé 1!").options, threads=1).stream(prompt="What?")
    gc.collect()  # The stream alone keeps its session alive.
    pieces = list(stream)
    assert "".join(pieces) == stream.record.text == "Hé 1!"
    assert len(pieces) > 1


def test_leaving_a_stream_stops_only_that_answer(session):
    stream = session.stream(prompt="Go on", **ENDLESS)
    for _ in stream:
        break
    with pytest.raises(vlmcli.UsageError, match="stopped"):
        _ = stream.record
    assert session.ask(prompt="Hello", ignore_eos=True).usage.completion_tokens == 6


def test_closing_ends_what_is_unfinished_with_an_error(tiny, picture):
    session = vlmcli.Session(**tiny.options, **ENDLESS, threads=1, parallel=1)
    stream, batch = session.stream(prompt="Go on"), session.batch([picture()])
    session.close()
    for unfinished in (lambda: list(stream), lambda: list(batch), lambda: session.plan(size="56x56")):
        with pytest.raises(vlmcli.UsageError, match=r"closed|stopped"):
            unfinished()


def test_plan_starts_no_engine_and_foretells_ask(session, tiny, picture):
    path, before = picture(size=(300, 200)), engines()
    planned = vlmcli.plan(path, **tiny.options)
    imagined = [vlmcli.plan(size=size, **tiny.options) for size in ("300x200", (300, 200))]
    assert engines() == before
    assert planned.text is None
    records = [planned, *imagined, session.plan(path), session.ask(path)]
    assert {(record.images[0].used_width, record.images[0].tokens) for record in records} == {(308, 77)}


def test_a_question_overrides_the_session_for_itself_only(session):
    assert session.ask(prompt="Which?", choices=["a", "b"]).probabilities.keys() == {"a", "b"}
    assert session.ask(prompt="Which?").probabilities is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to answer"),
        ({"prompt": "Hi", "max_token": 1}, "Did you mean max_tokens"),
        ({"prompt": "Hi", "detail": "huge"}, "detail must be low, auto or high"),
        ({"prompt": "Hi", "ram": "1G"}, r"Give it to Session\(\)"),
        ({"prompt": "Hi", "task": "ocr"}, "conflicts"),
        ({"prompt": b"Hi"}, "prompt must be text"),
        ({"prompt": "Hi", "pages": 0}, "no page 0"),
        ({"images": 3.5}, "not float"),
        ({"images": io.BytesIO(b"a\nb")}, "not BytesIO"),
    ],
)
def test_wrong_arguments_are_usage_errors(session, arguments, message):
    with pytest.raises(vlmcli.UsageError, match=message):
        session.ask(**arguments)


def test_failures_carry_their_numbers_through_pickling(session, tiny):
    def caught(kind, call, *arguments, **keywords):
        with pytest.raises(kind) as raised:
            call(*arguments, **keywords)
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (type(copy), str(copy), vars(copy)) == (kind, str(raised.value), vars(raised.value))
        return copy

    memory = caught(vlmcli.DoesNotFitError, vlmcli.plan, size="500x500", **tiny.options, ram="10M")
    assert memory.needed_bytes > memory.budget_bytes == 10 << 20
    assert vlmcli.plan(size="500x500", **tiny.options, ram=memory.needed_bytes).images
    context = caught(vlmcli.ContextError, vlmcli.plan, prompt="x" * 500, **tiny.options, ctx_size=64)
    assert context.needed_tokens > context.context_tokens == 64
    cut = caught(vlmcli.ContextError, session.ask, prompt="Hi", schema={"const": "much longer than six tokens"})
    assert cut.record.attempts == 1
    caught(vlmcli.InputError, session.ask, "absent.png")
    caught(vlmcli.ModelError, vlmcli.Session, "absent.gguf")


def test_threads_share_a_session_and_a_running_loop_does_no_harm(session, tiny):
    async def cell():
        return vlmcli.ask(prompt="Which?", choices="x,y", **tiny.options, threads=1).text

    with ThreadPoolExecutor(4) as pool:
        in_loop = pool.submit(asyncio.run, cell())
        answers = pool.map(lambda word: session.ask(prompt="Which?", schema={"const": word}).data, range(6))
        assert list(answers) == list(range(6))
        assert in_loop.result() in ("x", "y")


def test_a_collected_session_stops_its_engine_and_a_killed_engine_is_replaced(tiny):
    before = engines()
    session = vlmcli.Session(**tiny.options, threads=1, max_tokens=2)
    answer = session.ask(prompt="Hi").text
    (first,) = set(engines()) - set(before)
    first.kill()
    wait_for(lambda: is_gone(first))
    assert session.ask(prompt="Hi").text == answer
    (second,) = set(engines()) - set(before)
    del session
    gc.collect()
    assert is_gone(second)


def test_a_script_needs_no_main_guard_and_no_close(scripted, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, psutil, vlmcli\n"
        "session = vlmcli.Session(sys.argv[1], threads=1)\n"
        "print(session.ask(prompt='Hi').text, *(child.pid for child in psutil.Process().children()))\n"
    )
    done = python(tmp_path / "script.py", scripted("Yes").model)
    answer, child = done.stdout.split()
    assert (done.returncode, answer, done.stderr) == (0, "Yes", "")
    assert not psutil.pid_exists(int(child))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_is_refused_and_leaves_the_engine_alone(tiny, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, sys, psutil, vlmcli\n"
        "session = vlmcli.Session(sys.argv[1], threads=1, max_tokens=1)\n"
        "session.ask(prompt='Hi')\n"
        "(engine,) = psutil.Process().children()\n"
        "if (pid := os.fork()) == 0:\n"
        "    session.ask(prompt='Hi')\n"
        "os.waitpid(pid, 0)\n"
        "session.ask(prompt='Hi')\n"
        "print(psutil.Process().children() == [engine])\n"
    )
    done = python(tmp_path / "script.py", tiny.model)
    assert "cannot be used after a fork" in done.stderr
    assert done.stdout == "True\n"
