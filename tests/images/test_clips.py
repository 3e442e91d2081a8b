"""Videos and animations: which frames are seen, and how."""

from fractions import Fraction

import pytest
from PIL import Image, ImageDraw, ImageFont

import vlmcli
from tests.images.making import video
from tests.kit import make_pair
from vlmcli import images
from vlmcli.errors import InputError
from vlmcli.families.clips import CLIP_FORMATS
from vlmcli.session.items import items_of
from vlmcli.session.prepare.labels import labelled
from vlmcli.session.request import question
from vlmcli.settings import Settings

pytest.importorskip("av")


def clock_faces(count):
    """Frame `n` is grey of level 4n, so a picture tells its own time."""
    return [Image.new("RGB", (64, 48), (4 * index,) * 3) for index in range(count)]


def frames_of(value, pages=None, **settings):
    (item,) = items_of([images.as_source(value, "clip")], pages, Settings(**settings))
    return item


def level(info):
    return images.render(info, (4, 4)).getpixel((1, 1))[1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mov", {"key_frames": 250}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.mkv", {"live": "1"}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.ts", {}),
    ],
)
def test_frames_are_spread_over_the_clip_and_have_their_true_times(name, options, tmp_path):
    frames = frames_of(video(tmp_path / name, clock_faces(60), **options), frames=4)
    assert [int(info.time_s / 1.5) for info in frames] == [0, 1, 2, 3]
    assert images.notices_of(frames) == ["clip (0:06) is seen as 4 frames."]
    for info in [*frames, frames[1]]:
        assert level(info) == pytest.approx(40 * info.time_s, abs=3)
    again = images.frame_at(frames[2].source, images.image_record(frames[2]).time_s)
    assert again.frame == frames[2].frame


def test_a_long_clip_is_only_sought(tmp_path, monkeypatch):
    from vlmcli.images.decoders import open_file
    from vlmcli.images.decoders import video as decoder

    source = images.as_source(video(tmp_path / "hour.mp4", clock_faces(60) * 60, rate=1, codec="mpeg4"))
    decoded, real = [], decoder._Clip._decoded
    monkeypatch.setattr(decoder._Clip, "_decoded", lambda clip: (decoded.append(1) or frame for frame in real(clip)))
    frames = decoder.frames(source, None)
    open_file.close()
    assert (len(frames), len(decoded)) == (16, 16)
    assert frames[-1].time_s > 3400


def test_frames_that_look_alike_are_seen_once(tmp_path):
    still, moved = Image.new("RGB", (320, 240), "grey"), Image.new("RGB", (320, 240), "grey")
    moved.paste("red", (100, 100, 106, 106))
    frames = frames_of(video(tmp_path / "a.mp4", [still] * 40 + [moved] * 40))
    assert [info.time_s >= 4 for info in frames] == [False, True]
    assert "6 of 8 frames" in images.notices_of(frames)[1]


def screen(number, ink):
    image, font = Image.new("RGB", (1280, 720), "white"), ImageFont.load_default(20)
    draw = ImageDraw.Draw(image)
    draw.multiline_text((40, 40), "Orders that are waiting in the queue\n" * 8, "black", font)
    draw.text((901, 403), str(number), ink, font)
    return image


@pytest.mark.parametrize(("name", "ink"), [("a.mp4", "black"), ("a.mp4", "grey"), ("a.gif", "black")])
def test_a_small_number_that_changes_makes_a_frame_differ(name, ink, tmp_path):
    first, *rest = screens = [screen(number, ink) for number in (105, 106, 106, 108, 103, 103)]
    if name == "a.gif":
        first.save(tmp_path / name, save_all=True, append_images=rest, duration=1000)
    else:
        video(tmp_path / name, screens, rate=1, key_frames=2)
    assert [info.time_s for info in frames_of(tmp_path / name, frames=6)] == [0, 1, 3, 4]


@pytest.mark.parametrize(("degrees", "flip"), [(90, False), (180, False), (-90, False), (0, True)])
def test_rotation_metadata_is_honoured(degrees, flip, quadrants, tmp_path):
    path = video(
        tmp_path / "a.mp4", [quadrants] * 3, prepare=lambda stream: stream.set_display_rotation(degrees, hflip=flip)
    )
    (info,) = frames_of(path)
    upright = quadrants.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else quadrants.rotate(degrees, expand=True)
    assert info.size == upright.size
    assert images.render(info, info.size).getpixel((9, 9)) == pytest.approx(upright.getpixel((9, 9)), abs=8)


def test_wide_pixels_and_hdr_are_shown_as_a_player_shows_them(tmp_path):
    def prepare(stream):
        codec = stream.codec_context
        codec.sample_aspect_ratio, codec.color_primaries, codec.color_trc = Fraction(2), 9, 18

    paper_white = Image.new("RGB", (64, 48), (191,) * 3)
    (info,) = frames_of(video(tmp_path / "a.mp4", [paper_white] * 3, prepare=prepare))
    assert info.size == (128, 48)
    assert level(info) > 235


def test_a_cut_video_gives_what_is_left_or_one_error(tmp_path):
    noise = [Image.effect_noise((64, 48), 60).convert("RGB") for _ in range(100)]
    data = video(tmp_path / "a.mp4", noise, movflags="faststart").read_bytes()
    frames = frames_of(data[: len(data) // 2])
    assert 3 < frames[-1].time_s < 6
    assert any("damaged or cut" in notice for notice in images.notices_of(frames))
    with pytest.raises(InputError, match="Cannot read clip"):
        frames_of(data[:200])


def test_a_playlist_is_not_followed(tmp_path):
    video(tmp_path / "a.mp4", clock_faces(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(InputError, match="holds text"):
        frames_of(tmp_path / "list.mp4")


@pytest.mark.parametrize("format_name", ["GIF", "WEBP", "PNG"])
def test_an_animation_gives_one_frame_and_says_so_until_more_are_asked_for(format_name, encode):
    first, *rest = clock_faces(60)[::10]
    data = encode(first, format_name, save_all=True, append_images=rest, duration=500)
    (only,) = frames_of(data, images.parse_pages("60"))
    assert (only.time_s, level(only)) == (None, 0)
    assert ["--pages" in only.notices[0], "--frames" in only.notices[1]] == [True, True]
    frames = frames_of(data, frames=3)
    assert [info.time_s for info in frames] == [0.5, 1.5, 2.5]
    assert [level(info) for info in frames] == pytest.approx([40, 120, 200], abs=3)
    assert len(frames_of(data, frames=99)) == 6


def test_an_option_that_does_not_apply_is_said(quadrants):
    (info,) = frames_of(quadrants, images.parse_pages("60"), frames=3)
    assert info.notices == (
        "clip has no pages, so --pages does not apply.",
        "clip has no frames, so --frames does not apply.",
    )


def test_all_frames_are_trimmed_alike(tmp_path):
    pictures = [Image.new("RGB", (320, 240), "white") for _ in range(2)]
    pictures[0].paste("black", (60, 100, 80, 120))
    pictures[1].paste("black", (200, 100, 220, 120))
    first, second = map(images.original_box, frames_of(video(tmp_path / "a.mp4", pictures, rate=1), trim=True))
    assert first == second == pytest.approx((60, 100, 220, 120), abs=14)


def test_fewer_frames_are_taken_before_each_becomes_too_small(tmp_path):
    path = video(tmp_path / "a.mp4", [face.resize((448, 448)) for face in clock_faces(60)[::5]], rate=1)
    files = make_pair(tmp_path, "glmocr")
    options = {"model": files.model, "mmproj": files.mmproj, "max_tokens": 8}
    assert len(vlmcli.plan(path, "What happens?", **options).images) == 12
    record = vlmcli.ask(path, "What happens?", ctx_size=512, **options)
    count = len(record.images)
    assert 1 < count < 8
    assert all(image.tokens >= 64 for image in record.images)
    assert [int(image.time_s * count / 12) for image in record.images] == list(range(count))
    assert record.notices[:2] == [
        f"{path} (0:12) is seen as {count} frames.",
        f"Only {count} of 12 frames of {path} fit the context.",
    ]
    assert record.prompt == "What happens?"


def test_smolvlm_gets_each_frame_after_its_time(tmp_path):
    request = question(frames_of(video(tmp_path / "a.mp4", clock_faces(60)), frames=2), "What happens?", Settings())
    prompt = "".join(
        part if isinstance(part, str) else "*" for part in labelled(request, CLIP_FORMATS["idefics3"]).messages[0].parts
    )
    assert prompt.endswith("0:06 long, in order.\n\nFrame from 0:01:*\nFrame from 0:04:*\n\nWhat happens?")
