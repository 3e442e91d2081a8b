"""Sidecars for photo managers and trainers. exiftool reads the XMP."""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.batch.driving import run_batch, write_document, write_pictures
from vlmcli.batch.sidecars.xmp import XmpSidecars
from vlmcli.errors import InputError
from vlmcli.procedures.keywords import KeywordList, cleaned, read_vocabulary
from vlmcli.record import Record
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import question
from vlmcli.settings import Settings

CAPTION = 'A <b>"tür"</b> & 图 ]]>'
DARKTABLE = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- mine -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="a&#xA;b"/>
  <rdf:Description rdf:about="" xmlns:d="http://purl.org/dc/elements/1.1/" xmlns:darktable="http://darktable.sf.net/">
   <d:subject><rdf:Bag><rdf:li>Anna</rdf:li><rdf:li>Door</rdf:li></rdf:Bag></d:subject>
   <d:description><rdf:Alt>
    <rdf:li xml:lang="x-default">My own</rdf:li><rdf:li xml:lang="de">Meine</rdf:li>
   </rdf:Alt></d:description>
   <darktable:history><rdf:Seq><rdf:li darktable:operation="crop"/></rdf:Seq></darktable:history>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


def exiftool(path):
    if not shutil.which("exiftool"):
        pytest.skip("needs exiftool on the PATH")
    line = ["exiftool", "-json", "-XMP:all", "-Warning", "-Error", str(path)]
    (tags,) = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    return {name: value for name, value in tags.items() if name not in ("SourceFile", "AddedKeywords")}


@pytest.fixture
def tag(tmp_path, picture, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture("p/a.jpg")

    def run(*keywords, text=CAPTION, out=None, lightroom=False, **options):
        own = {"text": text + chr(0), "data": {"keywords": list(keywords)}}
        sidecars = partial(XmpSidecars, lightroom=lightroom)
        return run_batch(["p"], out, answer=lambda _: own, sidecars=sidecars, **options)[0]

    return run


def test_a_new_sidecar_has_the_caption_and_the_keywords_and_resumes(tag):
    image = Path("p/a.jpg").read_bytes(), Path("p/a.jpg").stat().st_mtime_ns
    assert tag("door", "R&D").done == 1
    assert exiftool("p/a.jpg.xmp") == {"Description": CAPTION, "Subject": ["door", "R&D"]}
    assert tag("other").skipped == 1
    assert (Path("p/a.jpg").read_bytes(), Path("p/a.jpg").stat().st_mtime_ns) == image


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_all_that_the_user_put_in_a_sidecar_stays(tag, encoding):
    Path("p/a.jpg.xmp").write_text(DARKTABLE, encoding=encoding)
    Path("before.xmp").write_text(DARKTABLE, encoding="utf-8")
    before = exiftool("before.xmp")
    assert tag("door", "key").sidecars_kept == 1
    assert exiftool("p/a.jpg.xmp") == before | {"Subject": ["Anna", "Door", "key"]}
    tag("lock", overwrite=True)
    assert exiftool("p/a.jpg.xmp") == before | {"Subject": ["Anna", "Door", "lock"], "Description": CAPTION}
    assert "<!-- mine -->" in Path("p/a.jpg.xmp").read_text(encoding="utf-8")


def test_a_changed_image_gets_a_new_caption_and_a_lost_sidecar_comes_back(tag, picture):
    tag("door", "key", out="o.jsonl")
    picture("p/a.jpg", (50, 50))
    tag("cat", "dog", text="New", out="o.jsonl")
    assert exiftool("p/a.jpg.xmp") == {"Description": "New", "Subject": ["cat", "dog"]}
    Path("p/a.jpg.xmp").unlink()
    assert tag(out="o.jsonl").done == 0
    assert exiftool("p/a.jpg.xmp")["Description"] == "New"


@pytest.mark.parametrize("content", [DARKTABLE[:400], "<html/>", f'<!DOCTYPE x [<!ENTITY a "b">]>{DARKTABLE}'])
def test_a_sidecar_that_cannot_be_read_is_left_and_costs_one_item(tag, picture, content):
    picture("p/b.jpg")
    Path("p/a.jpg.xmp").write_text(content, encoding="utf-8")
    tally = tag("door", overwrite=True)
    assert (tally.done, tally.failed, Path("p/a.jpg.xmp").read_text(encoding="utf-8")) == (1, 1, content)


def test_lightrooms_name_belongs_to_the_raw_file(tag, picture):
    picture("p/b.jpg")
    Path("p/b.CR2").touch()
    tag("door", lightroom=True)
    assert sorted(path.name for path in Path("p").glob("*.xmp")) == ["a.xmp", "b.jpg.xmp"]


def test_one_pass_on_the_real_engine(cli, tmp_path, scripted, engine_starts):
    write_pictures(tmp_path / "p", 1)
    write_document(tmp_path / "p/d.tiff")
    line = ["batch", "p", "--xmp", *scripted("Cat, dog").flags, "-t", "1"]
    assert cli(*line).err.splitlines()[0].startswith("vlmcli: 2 done")
    for name in ("000.png.xmp", "d.tiff.xmp"):
        assert exiftool(tmp_path / "p" / name) == {"Description": "Cat, dog", "Subject": ["cat", "dog"]}
    assert ("2 skipped" in cli(*line).err, len(engine_starts)) == (True, 1)


def test_one_line_and_a_cut_answer_is_named(cli, tmp_path, scripted):
    write_pictures(tmp_path / "p", 1)
    outcome = cli("batch", "p", "--one-line", "--prefix", "art,\n", "-n", "5", *scripted("A\rb.cd").flags, "-t", "1")
    assert (tmp_path / "p/000.txt").read_text() == "art, A b.c\n"
    assert "The answer for p/000.png, in " in outcome.err and "000.txt, is cut short." in outcome.err


@pytest.mark.parametrize(
    ("text", "is_cut", "expected"),
    [
        (" Dog, a dog, dogs, the Red Ball, and grass.", False, ["dog", "red ball", "grass"]),
        ("1. Green bottles\n2. Mirror\n3. Appli", True, ["green bottles", "mirror"]),
        ("house with a pool, a top down aerial view, bottle of wine", False, ["house", "bottle of wine"]),
        ("cat, cat cat, 3, image, tr", True, ["cat"]),
    ],
)
def test_keywords_are_clean(text, is_cut, expected):
    assert cleaned(text, is_cut) == expected


def test_a_vocabularys_words_are_each_asked_about():
    def answered(request):
        share = {"Hund": 0.6, "Café": 0.9}.get(next(word for word in words if word in request.prompt), 0.1)
        return Record(text="yes", finish_reason="stop", probabilities={"yes": share})

    words, request = ("Hund", "Boat", "Café"), question([placeholder_image("9x9")], "Tags?", Settings())
    asker = SimpleNamespace(ask_all=lambda requests: list(map(answered, requests)))
    assert KeywordList(words)(asker, request).text == "Café, Hund"


def test_a_large_vocabulary_bounds_what_the_real_engine_writes(cli, tmp_path, scripted):
    write_pictures(tmp_path / "p", 1)
    (tmp_path / "words.txt").write_text("\n".join(["YES", 'say "\\hi"', "图", *(f"word {n}" for n in range(50))]))
    line = ["batch", "p", "--task", "tags", "--vocabulary", "words.txt", *scripted("yes").flags, "-t", "1"]
    assert cli(*line).record["text"] == "YES"


@pytest.mark.parametrize("text", ["dog\nRed ball\n", '# Pets\r\n- dog \r\n\r\n"Red  ball";DOG', "dog, Red ball"])
def test_a_vocabulary_as_people_type_it(tmp_path, text):
    (tmp_path / "v.txt").write_text(text, encoding="utf-16")
    assert read_vocabulary(str(tmp_path / "v.txt")) == read_vocabulary("dog,Red ball") == ("dog", "Red ball")
    with pytest.raises(InputError, match="must have from 1 to"):
        read_vocabulary(",")
