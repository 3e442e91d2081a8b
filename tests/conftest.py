"""Every test gets a home of its own. The fixtures here drive the real engine, on random or real weights."""

import os
import signal

import pytest
from hypothesis import settings
from PIL import Image

from tests import systems
from tests.browser import browser  # noqa: F401 - a fixture
from tests.kit import Files, make_pair, scripted_model
from vlmcli.models.store import pull
from vlmcli.sample import draw_sample

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")
# A background job starts with SIGINT ignored, and the programs that the Ctrl-C tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if systems.WINDOWS:
    systems.adapt_to_windows()


@pytest.fixture(scope="session")
def real_model():
    """`real_model(name)` has real weights from the user's own store; the first run downloads them."""

    def get(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("VLMCLI_HOME", raising=False)
            if _USERS_HOME:
                patch.setenv("VLMCLI_HOME", _USERS_HOME)
            files = pull(name)
        return Files(files.model, files.mmproj)

    return get


@pytest.fixture(scope="session")
def smolvlm(real_model):
    return real_model("smolvlm-256m")


_USERS_HOME = os.environ.get("VLMCLI_HOME")


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory):
    """For fixtures that outlive a test. Threads that spin while they wait would stall on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("VLMCLI_")]:
            patch.delenv(name)
        patch.setenv("VLMCLI_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("VLMCLI_CLAIMS_DIR", str(tmp_path_factory.mktemp("claims")))
        patch.setenv("VLMCLI_PROFILE_DIR", str(tmp_path_factory.mktemp("profiles")))
        for name in ("OLLAMA_MODELS", "HF_HUB_CACHE", "LLAMA_CACHE", "VLMCLI_LMSTUDIO_MODELS"):  # Other tools' models.
            patch.setenv(name, str(tmp_path_factory.mktemp("empty")))
        patch.setenv("OMP_WAIT_POLICY", "passive")
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("VLMCLI_HOME", str(folder))
    monkeypatch.setenv("VLMCLI_CLAIMS_DIR", str(tmp_path_factory.mktemp("claims")))
    return folder


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """`pairs(family)` is a tiny random-weight pair, written once."""
    made = {}

    def get(family):
        if family not in made:
            made[family] = make_pair(tmp_path_factory.mktemp(family), family)
        return made[family]

    return get


@pytest.fixture(scope="session")
def tiny(pairs):
    """A Qwen2-VL of random weights. Its answers are noise that depends on the image and the prompt: give it `-n`."""
    return pairs("qwen2vl")


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    """`scripted("Hi!")` is a pair that gives this answer to anything. No byte may occur twice in it."""

    def make(script, **options):
        return make_pair(tmp_path_factory.mktemp("scripted"), language=scripted_model(script, **options))

    return make


@pytest.fixture
def picture(tmp_path):
    """`picture("a.png", (64, 48), "red")` writes a plain image, and returns its path."""

    def write(name="picture.png", size=(112, 84), colour="red"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour).save(path)
        return path

    return write


@pytest.fixture(scope="session")
def sign(tmp_path_factory):
    """A red sign that says OPEN, which the real model can read at any detail."""
    path = tmp_path_factory.mktemp("sign") / "sign.png"
    draw_sample().save(path)
    return path
