import os

import pytest

from tests.systems import WINDOWS, needs_symlinks
from vlmcli.batch.inputs.arguments import list_inputs
from vlmcli.batch.inputs.entries import Entry, Shard, parse_shard
from vlmcli.batch.inputs.listing import Listing
from vlmcli.batch.inputs.manifest import ManifestRow, read_list, read_manifest
from vlmcli.batch.sidecars.writer import TextSidecars
from vlmcli.errors import InputError, UsageError


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(b"\x89PNG" if name.endswith("bare") else b"")

    return make


def entries(*arguments, **options):
    listing = Listing(("?",), **options)
    listing.add_arguments(arguments)
    return listing.entries()


def names(*arguments, **options):
    return [entry.name.replace(os.sep, "/") for entry in entries(*arguments, **options)]


def test_a_list_from_macos_finds_names_with_accents(tree, tmp_path):
    tree("gr\u00fcn.png", "cafe\u0301.png")
    (tmp_path / "list.txt").write_text("gru\u0308n.png\ncaf\u00e9.png\n", encoding="utf-8")
    assert [os.path.exists(entry.path) for entry in entries("list.txt")] == [True, True]


def test_a_folder_gives_its_images_once_without_hidden_files_sidecars_or_loops(tree, tmp_path):
    tree("p/b.JPG", "p/b.txt", "p/a.png", "p/.c.png", "p/.git/d.png", "p/s/e.pdf", "p/bare", "p/README", "far/f.png")
    tree("outside.png")
    links = {"s/loop": "..", "up": "..", "again": "s", "self.png": "self.png", "far": "../far"}
    for link, target in {} if WINDOWS else links.items():
        (tmp_path / "p" / link).symlink_to(target)
    expected = ["p/a.png", "p/b.JPG", "p/bare", "p/s/e.pdf"] + ["p/far/f.png"] * (not WINDOWS)
    assert names("p") == expected
    assert names("p", "./p/a.png", str(tmp_path / "p/s"), "p/*.png")[:5] == expected
    assert names("p/**/*.pdf") == ["p/s/e.pdf"]


def test_numbers_in_names_count_as_numbers(tree):
    pages = ["page-1.png", "page-02.png", "page-2.png", "page-10.png", "page-a.png"]
    expected = [f"p/{part}/{page}" for part in ("part9", "part10") for page in pages]
    tree(*expected)
    assert names("p") == names("p/*/*.png") == names("p/**/*.png") == expected


def test_brackets_in_a_folder_that_exists_are_no_wildcards(tree):
    tree("trip [1]/a.png", "trip [1]/b/c.png", "trip 2/d.png")
    assert names("trip [1]/*.png") == ["trip [1]/a.png"]
    assert names("trip [1]/**/[c].png") == ["trip [1]/b/c.png"]
    assert names("trip [2]/*.png") == ["trip 2/d.png"]


def test_a_folder_gives_every_kind_of_picture(tree):
    tree("p/a.svg", "p/b.JXL", "p/c.svgz")
    assert len(names("p")) == 3


@needs_symlinks
def test_a_dangling_link_is_listed_so_that_it_fails(tree, tmp_path):
    tree("p/a.png")
    (tmp_path / "p/gone.png").symlink_to("nowhere")
    assert names("p") == ["p/a.png", "p/gone.png"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"include": ["*.jpg"]}, ["p/b.JPG", "p/raw/c.jpg"]),
        ({"include": ["**/*.png"]}, ["p/a.png", "p/raw/deep/d.png"]),
        ({"exclude": ["raw"]}, ["p/a.png", "p/b.JPG"]),
        ({"exclude": ["raw/deep/**", "a.*"]}, ["p/b.JPG", "p/raw/c.jpg"]),
        ({"include": ["raw/*"], "exclude": ["*.png"]}, ["p/raw/c.jpg"]),
    ],
)
def test_include_and_exclude(tree, options, expected):
    tree("p/a.png", "p/b.JPG", "p/raw/c.jpg", "p/raw/deep/d.png")
    assert names("p", **options) == expected


def test_globs_and_what_a_shell_makes_of_them(tree):
    tree("p/a.png", "p/s/b.png", "p/[x].png")
    with open("p/a.txt", "w") as sidecar:
        sidecar.write("A caption.")
    assert names("p/*") == ["p/[x].png", "p/a.png", "p/s/b.png"]
    assert names("p/a.png", "p/a.txt", "p/[x].png") == ["p/a.png", "p/[x].png"]
    assert names("**/b.png") == ["p/s/b.png"]
    with pytest.raises(InputError, match="No file matches"):
        names("p/*.gif")
    with pytest.raises(InputError, match="no such file or folder"):
        names("fotos")


def test_a_manifest_is_relative_to_itself_and_may_ask_twice(tree, tmp_path):
    tree("m/s/a.png")
    (tmp_path / "m/rows.csv").write_text("path,prompt\ns/a.png,One\ns\\a.png,Two\n./s/a.png,One\nb.png,\n")
    found = [(os.path.relpath(entry.path), entry.prompts) for entry in entries("m/rows.csv")]
    assert found == [(os.path.normpath("m/s/a.png"), ("One", "Two")), (os.path.normpath("m/b.png"), ("?",))]


CLEAN = 'path,prompt\nä.png,"Colour, please"\nb c.jpg,"Say ""hi""\ntwice"\n'
ROWS = [ManifestRow("ä.png", "Colour, please"), ManifestRow("b c.jpg", 'Say "hi"\ntwice')]
SEMICOLONS = 'Image;Question;Note\nä.png;Colour, please;x\n;;\nb c.jpg;"Say ""hi""\ntwice";\n'
JSON_LINES = '{"Image": "ä.png", "PROMPT": "Colour, please"}\n\n{"path": "b c.jpg", "prompt": "Say \\"hi\\"\\ntwice"}'


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.csv", CLEAN.encode()),
        ("m.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("m.csv", CLEAN.encode("cp1252")),
        ("m.csv", f"Images\nExported on Monday, 3 May\n\n{CLEAN}\n,\n".encode()),
        ("m.csv", CLEAN.replace("path,prompt", " File Name , Prompt ,,").encode()),
        ("m.csv", f"sep=;\n{SEMICOLONS}".encode()),
        ("m.txt", SEMICOLONS.replace(";", "\t").encode("utf-16")),
        ("m.jsonl", JSON_LINES.encode("utf-16")),
        ("m.jsonl", f"// Monday\n{JSON_LINES}".encode()),
        ("m.json", ("[" + JSON_LINES.replace("\n\n", ",\n") + "]").encode()),
    ],
)
def test_manifests_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert list(read_manifest(str(tmp_path / name))) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.csv", "a.png,What is it?\n", "no column is headed path"),
        ("m.csv", "path,prompt\na.png,Red, or blue?\n", "line 2 .* more cells"),
        ("m.csv", 'path,prompt\na.png,"Open\nb.png,Two\n', "line 2 .* double quotes"),
        ("m.csv", "path,prompt\na.png,One\n,Two\n", "line 3 .* names no image"),
        ("m.csv", "path,Promt\na.png,One\n", "'Promt' looks like the prompt"),
        ("m.jsonl", '{"path": "a.png"}\n{"prompt": "Two"}\n', "line 2 .* names no image"),
        ("m.jsonl", '{"path": "a.png", "prompt": 3}\n', "line 1 .* must be text"),
        ("m.jsonl", '{"path": "a.png"}\n{"path": \n', "line 2, .* not valid JSON"),
    ],
)
def test_a_doubtful_manifest_names_its_line(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_manifest(str(tmp_path / name)))


@pytest.mark.parametrize(
    "data",
    [
        b"a.png\nb c.png\n",
        b"a.png\0b c.png\0",
        b'\xef\xbb\xbf# my list\r\n"a.png"\r\n\r\nb c.png ',
        "a.png\r\nb c.png\r\n".encode("utf-16"),
        "a.png\r\nb c.png\r\n".encode("utf-16-le"),
    ],
)
def test_lists_on_stdin(data):
    assert list(read_list(data)) == [ManifestRow("a.png"), ManifestRow("b c.png")]


def test_a_name_may_hold_a_line_break_or_any_byte():
    assert list(read_list(b"a\nb.png", nul_separated=True)) == [ManifestRow("a\nb.png")]
    name = b"\xe4.png".decode("oem") if WINDOWS else os.fsdecode(b"\xe4.png")
    assert list(read_list(b"\xe4.png\n")) == [ManifestRow(name)]


def test_shards_split_the_files_alike_wherever_the_folder_is(tree, tmp_path):
    tree(*(f"{root}/{number}/frame.png" for root in ("here", "else/where") for number in range(60)))
    splits = [
        [[entry.relative for entry in entries(root) if Shard(number, 3).holds(entry)] for number in (1, 2, 3)]
        for root in ("here/", str(tmp_path / "else/where"))
    ]
    assert splits[0] == splits[1]
    assert sorted(name for part in splits[0] for name in part) == sorted(f"{n}/frame.png" for n in range(60))
    assert min(map(len, splits[0])) >= 10


def test_the_shard_of_a_name_never_changes():
    """The first eight bytes of the SHA-256 of "abc" are a published test vector."""
    assert Shard(0xBA7816BF8F01CFEA % 1000 + 1, 1000).holds(Entry("", "", "abc", ()))


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "a/b", "1/0", ""])
def test_a_wrong_shard(text):
    with pytest.raises(UsageError, match="K from 1 to N"):
        parse_shard(text)


def test_no_two_items_share_a_sidecar_whatever_a_run_selects(tree):
    expected = {
        "a.jpg": "a.jpg.txt",
        "a.png": "a.png.txt",
        "a.jpg.png": "a.jpg.png.txt",
        "b.jpg": "b.txt",
        "x.png/c.png.crop.png": "x.png/c.png.crop.txt",
        "E.png": "E.png.txt",
        "e.gif": "e.gif.txt",
        "d.pdf": "d.txt",
        "d.pdf.page-1.png": "d.pdf.page-1.png.txt",
    }
    tree(*expected)
    for selected in (entries("."), entries(".", include=["*.png"])):
        sidecars = TextSidecars(selected)
        for entry in selected:
            assert sidecars.path_of(entry.path) == os.path.realpath(expected[entry.relative])
    assert sidecars.path_of("d.pdf", 1, 3) == "d.pdf.page-1.txt"


@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
@pytest.mark.parametrize("lines", ["scans photos images receipts", "images scans", "path images", "Images scans"])
def test_a_line_that_names_a_folder_is_never_a_header(tree, tmp_path, name, lines):
    tree(*(f"m/{folder}/a.png" for folder in ("scans", "photos", "images", "receipts")))
    (tmp_path / "m" / name).write_text(lines.replace(" ", "\n"))
    assert names(f"m/{name}") == [f"m/{line}/a.png" for line in lines.split() if os.path.isdir(f"m/{line}")]


def test_a_missing_folder_with_a_headings_name_hides_no_other_line(tree, tmp_path):
    tree("scans/a.png", "receipts/a.png")
    (tmp_path / "list.txt").write_text("scans\nimages\nreceipts\n")
    assert names("list.txt") == ["scans/a.png", "images", "receipts/a.png"]


def test_what_a_nas_or_windows_keeps_for_itself_is_skipped(tree):
    own = ("@eaDir/a.png/THUMB.jpg", "#recycle/b.png", "s/$Recycle.Bin/c.png", "System Volume Information/d.png")
    tree("p/a.png", "p/@home/e.png", "p/Thumbs.db", *(f"p/{name}" for name in own))
    for arguments in (["p"], ["p/*"], ["p/**/*.png"], ["p/a.png", "p/@home", "p/@eaDir", "p/Thumbs.db"]):
        assert sorted(names(*arguments)) == ["p/@home/e.png", "p/a.png"]
    assert names("p/#recycle") == ["p/#recycle/b.png"]


def test_clips_and_raw_files_join_only_when_asked_for(tree):
    tree("p/a.jpg", "p/a.MOV", "p/a.dng", "p/a.jpg.xmp", "p/notes.doc")
    said = []
    assert [entry.relative for entry in list_inputs(Listing(("?",)), ["p"], on_notice=said.append)] == ["a.jpg"]
    assert [notice.split(":")[0] for notice in said[:2]] == ["Videos left out", "Camera raw files left out"]
    assert said[2].endswith(": 1.")
    assert names("p", also=[".mov"]) == ["p/a.MOV", "p/a.jpg"]
    assert names("p", include=["*.mov"]) == names("p/*.MOV") == names("p/a.MOV") == ["p/a.MOV"]
    assert names("p", include=["a.*"]) == ["p/a.jpg"]
    assert names("p/a.jpg", "p/a.jpg.xmp") == ["p/a.jpg"]
    sidecars = TextSidecars(entries("p", also=[".mov"]))
    found = [os.path.basename(sidecars.path_of(os.path.realpath(name))) for name in ("p/a.jpg", "p/a.MOV")]
    assert found == ["a.txt", "a.MOV.txt"]
