import json
import subprocess
import sys

import gguf
import pytest

from tests.kit import make_pair, projector, text_model
from vlmcli.errors import ModelError
from vlmcli.models.pairing import open_pair
from vlmcli.models.reader import read_header, token_text


def test_it_reads_what_the_gguf_package_reads(tiny):
    for path in (tiny.model, tiny.mmproj):
        header, reference = read_header(path), gguf.GGUFReader(path)
        assert {name: (list(tensor.shape), tensor.size) for name, tensor in header.tensors.items()} == {
            tensor.name: (tensor.shape.tolist(), tensor.n_bytes) for tensor in reference.tensors
        }
        for key, value in header.values.items():
            if isinstance(value, (int, float, str)):
                assert value == reference.fields[key].contents()
    assert token_text(read_header(tiny.model), "tokenizer.ggml.eos_token_id") == "<|endoftext|>"


@pytest.mark.parametrize("kept", [0, 2, 10, 600, 4000, -40])
def test_a_cut_file_is_incomplete(tiny, tmp_path, kept):
    path = tmp_path / "cut.gguf"
    path.write_bytes(tiny.mmproj.read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cut\.gguf.*incomplete"):
        read_header(path)


@pytest.mark.parametrize(
    ("content", "what"),
    [(b"\n<!DOCTYPE html><html>", "web page"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer")],
)
def test_other_things_named_gguf(tmp_path, content, what):
    (tmp_path / "a.gguf").write_bytes(content)
    with pytest.raises(ModelError, match=f"not a GGUF.*{what}"):
        read_header(tmp_path / "a.gguf")


def test_shards_are_one_model_by_any_name(tmp_path, tiny):
    first, second = text_model("qwen2vl").write_shards(tmp_path / "m.gguf", 2)
    for name in (first, second):
        assert read_header(name).path == first
        assert read_header(name).weight_bytes == read_header(tiny.model).weight_bytes
    second.unlink()
    with pytest.raises(ModelError, match=r"m-00002-of-00002.gguf is missing"):
        read_header(first)


def test_swapped_files(tiny):
    with pytest.raises(ModelError, match=r"mmproj\.gguf is a projector.*Swap"):
        open_pair(tiny.mmproj, tiny.model)


def test_without_a_projector_only_images_are_refused(tmp_path):
    pair = open_pair(text_model().write(tmp_path / "alone.gguf"), None)
    assert pair.text.width == 128
    with pytest.raises(ModelError, match="No projector"):
        _ = pair.family


def test_a_folder_is_paired_by_headers_or_lists_its_candidates(tmp_path):
    narrow, wide = text_model().write(tmp_path / "a.gguf"), text_model(width=256).write(tmp_path / "b.gguf")
    projector("smolvlm", 256).write(tmp_path / "x.gguf")
    assert open_pair(tmp_path, None).text.header.path == wide
    projector("smolvlm", 128).write(tmp_path / "y.gguf")
    assert [open_pair(model, None).family.header.path.name for model in (narrow, wide)] == ["y.gguf", "x.gguf"]
    with pytest.raises(ModelError, match=r"a.gguf with y.gguf; b.gguf with x.gguf"):
        open_pair(tmp_path, None)
    projector("gemma3", 128).write(tmp_path / "z.gguf")
    with pytest.raises(ModelError, match=r"y.gguf, z.gguf"):
        _ = open_pair(narrow, None).family
    projector("gemma3", 128).write(tmp_path / "mmproj-a-f16.gguf")
    assert open_pair(narrow, None).family.header.path.name == "mmproj-a-f16.gguf"


FUZZ = """
import json, random, signal, sys
from collections import Counter
from pathlib import Path
from vlmcli.errors import VlmError
from vlmcli.models.pairing import open_pair

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
dice, outcomes = random.Random(0), Counter()
for folder in map(Path, sys.argv[1:]):
    files = folder / "model.gguf", folder / "mmproj.gguf"
    for turn in range(150):
        path = files[turn % 2]
        with path.open("r+b") as file:
            start = file.read(9000)
            end = len(start.rstrip(bytes(1)))
            for _ in range(dice.randint(1, 3)):
                file.seek(dice.randrange(dice.choice((end, 900))))
                file.write(dice.choice((dice.randbytes(1), bytes(4), b"\\xff" * 8, b"\\xff\\xff\\xff\\x7f", b"\\x01")))
        if sys.platform == "linux":
            signal.setitimer(signal.ITIMER_VIRTUAL, 1)  # A second of CPU time ends the process.
        try:
            open_pair(*files)
            outcomes["accepted"] += 1
        except VlmError:
            outcomes["refused"] += 1
        with path.open("r+b") as file:
            file.write(start)
print(json.dumps(outcomes))
"""


def test_mutated_headers_are_refused_cleanly_or_planned(tmp_path):
    families = ("qwen25vl", "smolvlm", "llava16", "minicpmv", "gemma3", "internvl", "mistral3", "lfm2")
    folders = [make_pair(tmp_path / family, family, sparse=True).model.parent for family in families]
    done = subprocess.run([sys.executable, "-c", FUZZ, *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert outcomes["refused"] > 600
    assert outcomes["accepted"] > 10
