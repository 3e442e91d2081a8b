"""SmolVLM-256M with its real weights."""

import json

from PIL import Image, ImageDraw, ImageFont

from benchmarks.measure import watch
from tests.program import Outcome, start, vlmcli
from vlmcli.system.units import MIB


def test_it_reads_the_sign_within_450_mib_and_then_answers_from_the_cache(smolvlm, sign):
    process = start("run", sign, *smolvlm.flags, "-p", "What does the sign say?", "--ram", "450M", "--json")
    peak = watch(process, interval=0.02)
    record = Outcome(process.returncode, *(stream.decode() for stream in process.communicate())).record
    assert "open" in record["text"].lower()
    assert 0.9 * record["memory"]["estimated_ram_bytes"] < peak <= 450 * MIB

    flags = [*smolvlm.flags, "--json"]
    colour = vlmcli("run", sign, *flags, "-p", "What colour is the sign?", "--choices", "yellow,red,dark purple").record
    assert (colour["text"], colour["timings"]["encode_s"]) == ("red", 0)
    fields = {"properties": {"word": {"type": "string"}}, "required": ["word"], "additionalProperties": False}
    schema = json.dumps({"type": "object", **fields})
    word = vlmcli("run", sign, *flags, "-p", "Which word is on the sign? Answer in JSON.", "--schema", schema).record
    assert "open" in word["data"]["word"].lower()


def test_it_answers_from_text_alone(smolvlm):
    assert "Paris" in vlmcli("run", *smolvlm.flags, "-p", "What is the capital of France?", "-n", 16).out


def test_tiles_read_small_print_that_shrinking_loses(smolvlm, tmp_path):
    page = Image.new("RGB", (1850, 160), "white")
    for left, code in ((40, "48213"), (1560, "90657")):
        ImageDraw.Draw(page).text((left, 70), f"Order {code}", "black", ImageFont.load_default(14))
    page.save(tmp_path / "page.png")
    command = ["run", tmp_path / "page.png", *smolvlm.flags, "--task", "ocr", "--detail", "low", "-n", 16, "--json"]
    shrunk, tiled = vlmcli(*command).record, vlmcli(*command, "--fit", "tile").record
    assert "48213" not in shrunk["text"]
    assert "48213" in tiled["tiles"][0]["text"]
    assert "90657" in tiled["tiles"][-1]["text"]
