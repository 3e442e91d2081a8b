"""Sidecars for photo managers and trainers. exiftool and Exiv2 read and edit the XMP."""

import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import vlmcli
from tests.batch.driving import run_batch, write_document, write_pictures
from vlmcli.batch.inputs.entries import Entries, Entry
from vlmcli.batch.sidecars.writer import TextSidecars
from vlmcli.batch.sidecars.xmp import XmpSidecars
from vlmcli.errors import InputError
from vlmcli.procedures.keywords import KeywordList, cleaned
from vlmcli.record import Record
from vlmcli.session.items import placeholder_image
from vlmcli.session.request import question
from vlmcli.settings import Settings
from vlmcli.settings.vocabulary import read_vocabulary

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

RELEASED = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/">
<dc:description><rdf:Alt><rdf:li xml:lang="x-default">Old</rdf:li></rdf:Alt></dc:description>
<dc:subject><rdf:Bag><rdf:li>Anna</rdf:li><rdf:li>door</rdf:li><rdf:li>key</rdf:li></rdf:Bag></dc:subject>
<vlmcli:AddedKeywords xmlns:vlmcli="urn:vlmcli:xmp:1:">["door", "key", "gone"]</vlmcli:AddedKeywords>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
SIDECAR = Path("p/a.jpg.xmp")


def tool(*line):
    if not shutil.which(line[0]):
        pytest.skip(f"needs {line[0]} on the PATH")
    return subprocess.run(line, capture_output=True, check=True).stdout.decode()


def exiftool(path):
    (tags,) = json.loads(tool("exiftool", "-json", "-XMP:all", "--XMP-vlmcli:all", "-Warning", "-Error", path))
    return {name: value for name, value in tags.items() if name != "SourceFile"}


def exiv2(key):
    return tool("exiv2", "-Pv", "-K", f"Xmp.{key}", SIDECAR).strip()


def save_with_exiv2(*commands):
    """As darktable and digiKam do."""
    tool("exiv2", *(f"-M{command}" for command in ("set Xmp.xmp.Rating 3", *commands)), SIDECAR)


def keywords(*words):
    return {"Subject": list(words), "HierarchicalSubject": list(words)}


def make_newer(path):
    os.utime(path, (2**32, 2**32))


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
    assert exiftool("p/a.jpg.xmp") == {"Description": CAPTION} | keywords("door", "R&D")
    assert exiv2("lr.hierarchicalSubject") == exiv2("dc.subject") == "door, R&D"
    assert tag("other").skipped == 1
    assert (Path("p/a.jpg").read_bytes(), Path("p/a.jpg").stat().st_mtime_ns) == image


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_all_that_the_user_put_in_a_sidecar_stays(tag, encoding):
    Path("p/a.jpg.xmp").write_text(DARKTABLE, encoding=encoding)
    Path("before.xmp").write_text(DARKTABLE, encoding="utf-8")
    before = exiftool("before.xmp")
    assert tag("door", "key").sidecars_kept == 1
    assert exiftool("p/a.jpg.xmp") == before | keywords("Anna", "Door", "key")
    tag("lock", overwrite=True)
    assert exiftool("p/a.jpg.xmp") == before | keywords("Anna", "Door", "lock") | {"Description": CAPTION}
    assert "<!-- mine -->" in Path("p/a.jpg.xmp").read_text(encoding="utf-8")


def test_a_changed_image_gets_a_new_caption_and_a_lost_sidecar_comes_back(tag, picture):
    tag("door", "key", out="o.jsonl")
    picture("p/a.jpg", (50, 50))
    tag("cat", "dog", text="New", out="o.jsonl")
    assert exiftool("p/a.jpg.xmp") == {"Description": "New"} | keywords("cat", "dog")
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


def test_a_sidecar_in_capitals_is_the_one_that_is_used(tag):
    Path("p/a.XMP").write_text(DARKTABLE, encoding="utf-8")
    tag("key", lightroom=True)
    assert sorted(os.listdir("p")) == ["a.XMP", "a.jpg"]
    assert exiftool("p/a.XMP")["Subject"] == ["Anna", "Door", "key"]


@pytest.mark.parametrize(("name", "is_told"), [("a.jpg", True), ("a.dng", True), ("a.CR2", False)])
def test_lightroom_is_said_to_read_only_the_sidecars_of_raw_files(tmp_path, name, is_told):
    said, entry = [], Entry(name, str(tmp_path / name), name, ("?",))
    XmpSidecars(Entries([entry]), lightroom=True, on_notice=said.append)
    assert [f"not for {name}" in notice for notice in said] == [True] * is_told


@pytest.mark.parametrize("has_hierarchy", [True, False])
def test_keywords_go_into_every_list_that_a_manager_reads_and_hide_none(tag, has_hierarchy):
    hierarchy = ["-HierarchicalSubject=Places|Lakeside"] * has_hierarchy
    tool("exiftool", "-Subject=Lakeside", "-TagsList=Places/Lakeside", *hierarchy, "-o", SIDECAR)
    tag("lakeside", "door")
    tag("lakeside", "key", overwrite=True)
    assert exiv2("dc.subject") == "Lakeside, key"
    assert exiv2("lr.hierarchicalSubject") == "Places|Lakeside, key"
    assert exiv2("digiKam.TagsList") == "Places/Lakeside, key"


@pytest.mark.parametrize(
    ("name", "caption", "keyword"),
    [
        *((f"a.{suffix}", "XMP:Description", "XMP:Subject") for suffix in ("jpg", "png", "tiff")),
        ("a.jpg", "IPTC:Caption-Abstract", "IPTC:Keywords"),
        ("a.jpg", "EXIF:ImageDescription", "IPTC:Keywords"),
    ],
)
def test_a_new_sidecar_starts_from_what_is_inside_the_photo(tag, picture, name, caption, keyword):
    os.remove("p/a.jpg")
    own = [f"-{caption}=Our café", f"-{keyword}=Zoë", "-XMP:Rating=4"]
    tool("exiftool", "-overwrite_original", *own, picture(f"p/{name}"))
    assert tag("door").sidecars_kept == 1
    assert exiftool(f"p/{name}.xmp") == {"Description": "Our café", "Rating": 4} | keywords("Zoë", "door")


def test_a_cameras_name_is_no_caption_and_a_sidecar_with_only_a_rating_hides_nothing(tag):
    tool("exiftool", "-overwrite_original", "-ImageDescription=OLYMPUS DIGITAL CAMERA", "-Subject=Zoë", "p/a.jpg")
    tool("exiftool", "-Rating=2", "-o", SIDECAR)
    tag("door")
    assert exiftool(SIDECAR).items() >= ({"Description": CAPTION, "Rating": 2} | keywords("Zoë", "door")).items()


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_sidecar_of_the_release_is_done_and_its_keywords_stay_ours(tag, is_saved_again):
    SIDECAR.write_text(RELEASED)
    if is_saved_again:
        save_with_exiv2()
        assert "urn:vlmcli:xmp:1:/" in SIDECAR.read_text(encoding="utf-8")
    assert tag("other").skipped == 1
    tag("key", "gone", "lock", overwrite=True)
    assert exiv2("dc.subject") == exiv2("lr.hierarchicalSubject") == "Anna, key, lock"


@pytest.mark.parametrize(
    ("edit", "shown_in"),
    [(("dc.subject", "lr.hierarchicalSubject"), "dc.subject"), (("digiKam.TagsList",), "digiKam.TagsList")],
    ids=["darktable", "Immich"],
)
def test_keywords_that_the_user_deleted_stay_deleted(tag, edit, shown_in):
    tag("door", "key")
    save_with_exiv2(*(line for key in edit for line in (f"del Xmp.{key}", f"set Xmp.{key} key")))
    assert tag("other").skipped == 1
    for _ in range(2):
        tag("door", "lock", overwrite=True)
        assert exiv2(shown_in) == "lock"
        save_with_exiv2()


@pytest.mark.parametrize("edit", [None, "Mine"])
def test_without_results_a_changed_image_has_what_is_ours_renewed(tag, picture, edit):
    tag("door", text="Two\nlines")
    save_with_exiv2(*[f"set Xmp.dc.description {edit}"] * bool(edit))
    make_newer("p/a.jpg")
    assert tag("other").skipped == 1
    make_newer(picture("p/a.jpg", (50, 50)))
    assert tag("cat", text="New").done == 1
    assert (exiftool(SIDECAR)["Description"], exiv2("dc.subject")) == (edit or "New", "cat")


@pytest.mark.parametrize(("flag", "name"), [("--sidecar", "a.txt"), ("--xmp", "a.jpg.xmp")])
def test_an_outdated_sidecar_that_may_be_the_users_is_named(cli, tmp_path, picture, tiny, flag, name):
    image, sidecar = picture("p/a.jpg"), tmp_path / "p" / name
    sidecar.write_text(RELEASED)
    assert "older" not in cli("batch", "p", flag, *tiny.flags).err
    make_newer(image)
    assert f"{name} is older than its image" in cli("batch", "p", flag, *tiny.flags).err
    assert sidecar.read_text() == RELEASED


@pytest.mark.skipif(not hasattr(os, "setxattr") or os.geteuid() != 0, reason="needs root on Linux")
@pytest.mark.parametrize("is_linked", [False, True])
def test_root_leaves_a_sidecar_its_owner_links_and_attributes(tag, is_linked):
    SIDECAR.write_text(DARKTABLE, encoding="utf-8")
    SIDECAR.chmod(0o600)
    os.chown(SIDECAR, 1234, 1235)
    os.setxattr(SIDECAR, "user.note", b"mine")
    if is_linked:
        os.link("p/a.jpg.xmp", "link.xmp")
    tag("key")
    status = SIDECAR.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777, status.st_nlink) == (1234, 1235, 0o600, 1 + is_linked)
    assert os.getxattr(SIDECAR, "user.note") == b"mine"
    assert exiftool("link.xmp" if is_linked else SIDECAR)["Subject"] == ["Anna", "Door", "key"]


@pytest.mark.parametrize(("kind", "name"), [(XmpSidecars, "p/a.jpg.xmp"), (TextSidecars, "p/a.txt")])
def test_a_read_only_sidecar_is_left_and_its_item_is_not_computed(tag, kind, name):
    Path(name).write_text(DARKTABLE, encoding="utf-8")
    Path(name).chmod(0o444)
    tally, _ = run_batch(["p"], None, answer=lambda _: pytest.fail("computed"), sidecars=kind, overwrite=True)
    assert (tally.failed, Path(name).read_text(encoding="utf-8")) == (1, DARKTABLE)


def test_tags_are_the_same_clean_list_in_run_batch_and_the_library(cli, picture, scripted):
    image, pair = picture("a.png"), scripted("Cat, DOG.")
    line = [image, "--task", "tags", "--json", *pair.flags, "-t", "1"]
    records = [cli(command, *line).record for command in ("run", "batch")]
    records.append(vlmcli.ask(image, task="tags", model=pair.model, mmproj=pair.mmproj, threads=1).to_dict())
    assert [(record["text"], record["data"]) for record in records] == [("cat, dog", ["cat", "dog"])] * 3


def test_one_pass_on_the_real_engine(cli, tmp_path, scripted, engine_starts):
    write_pictures(tmp_path / "p", 1)
    write_document(tmp_path / "p/d.tiff")
    line = ["batch", "p", "--xmp", *scripted("Cat, dog").flags, "-t", "1"]
    assert cli(*line).err.splitlines()[0].startswith("vlmcli: 2 done")
    for name in ("000.png.xmp", "d.tiff.xmp"):
        assert exiftool(tmp_path / "p" / name) == {"Description": "Cat, dog"} | keywords("cat", "dog")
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


@pytest.mark.parametrize(
    "text",
    [
        *("dog\nRed ball\n", '# Pets\r\n- dog \r\n\r\n"Red  ball";DOG', "dog, Red ball", "1. dog\n2. Red ball"),
        *("keyword,count\ndog,3\nRed ball,12\nTotal,15", "dog\t3\nRed ball\t12", "Wort;Anzahl\ndog;3\nRed ball;1.200"),
        *("Keywords\ndog\nRed ball", 'My tags;;\nid;Tag;note\n1;dog;"big, brown"\n;;\n2;Red ball;'),
        "[Animals]\n\tdog\n\t\t{hound}\n[Toys, games]\n\tRed ball\n",
        "Include On Export,Export Containing Keywords,Export Synonyms,Person Type Keyword,\n"
        "N,Y,Y,N,[Animals]\nY,Y,Y,N,\tdog\n,,,,\t\t{hound}\nY,Y,Y,N,Red ball",
    ],
)
def test_a_vocabulary_as_people_type_it(tmp_path, text):
    (tmp_path / "v.txt").write_text(text, encoding="utf-16")
    assert read_vocabulary(str(tmp_path / "v.txt")) == read_vocabulary("dog,Red ball") == ("dog", "Red ball")
    with pytest.raises(InputError, match="must have from 1 to"):
        read_vocabulary(",")
