"""Frames of a video through PyAV. Only those around each moment that is asked for are decoded."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import av
from PIL import Image

from vlmcli.images import formats
from vlmcli.images.decoders import open_file, sampling
from vlmcli.images.geometry import resizing_of, turned
from vlmcli.images.info import Box, DecodeCost, Dimensions, ImageInfo, check_size, with_square_pixels
from vlmcli.images.raster.colour import colour_notices
from vlmcli.images.raster.decode import render_loaded
from vlmcli.images.raster.decoder_memory import colour_bytes
from vlmcli.images.source import ImageSource

_NEAR_SECONDS = 2  # Up to here, decoding on is cheaper than going back to a key frame.
_HELD_FRAMES = 14  # Those that the codec refers to or reorders, with its tables for each.
_INDEX_BYTES_PER_SECOND = 6 << 10  # An MP4 lists every packet of picture and sound.
# EXIF's orientation, by the signs of the display matrix's a, b, c and d.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def frames(source: ImageSource, most: int | None) -> list[ImageInfo]:
    missing = 0

    def sampled() -> Iterator[tuple[ImageInfo, Image.Image]]:
        nonlocal missing
        for start, middle in spans:
            frame = clip.shown_at(clip.stamp(middle), clip.stamp(start))
            if frame is None:
                missing += 1
            else:
                size = sampling.preview_size((frame.width, frame.height))
                yield _describe(source, clip, frame), _pixels(frame, size).convert("RGB")

    with _reading(source) as clip:
        spans = sampling.spans(clip.duration_s, most)
        found = sampling.distinct(sampled())
    if not found:
        raise source.unreadable("no frame of the video can be decoded. It is damaged or of an unsupported kind")
    notice = f"{source.name} is damaged or cut: {missing} of the {len(spans)} parts that were tried gave no frame."
    return [info.noting(notice) for info in found] if missing else found


def frame_at(source: ImageSource, time_s: float) -> ImageInfo:
    with _reading(source) as clip:
        frame = clip.shown_at(clip.stamp(time_s + 0.001))  # The record rounds its times.
        if frame is None:
            raise source.unreadable(f"it has no frame at {time_s:g} s")
        return _describe(source, clip, frame)


def render(info: ImageInfo, size: Dimensions, box: Box) -> Image.Image:
    with _reading(info.source) as clip:
        frame = clip.shown_at(info.frame)
        if frame is None:
            raise info.source.unreadable("it changed while vlmcli was working. Try again")
        image = _pixels(frame, (frame.width, frame.height))
    image.info.update(_colour(frame))
    return render_loaded(image, resizing_of(replace(info, stored=turned(image.size, info.orientation)), size, box))


class _Clip:
    """Times are in the stream's own units, unless their names say seconds."""

    def __init__(self, container: Any, stream: Any) -> None:
        self._container, self.stream = container, stream
        self._start = stream.start_time or 0
        self._frames: Iterator[Any] = iter(())
        self._shown: Any = None
        self._next: Any = None
        self.duration_s = self._duration_s()

    def stamp(self, seconds: float) -> int:
        return int(self._start + round(seconds / self.stream.time_base))

    def seconds(self, stamp: int) -> float:
        return max(0.0, round(float((stamp - self._start) * self.stream.time_base), 3))

    def shown_at(self, stamp: int, earliest: int | None = None) -> Any:
        """The frame on the screen then, or a key frame since `earliest`, which takes no others to decode."""
        near = round(_NEAR_SECONDS / self.stream.time_base)
        if self._shown is None or not 0 <= stamp - _stamp(self._shown) <= near:
            self._seek(stamp, near)
            if self._shown is None or _stamp(self._shown) >= (stamp if earliest is None else earliest):
                return self._shown
        while self._peek() is not None and _stamp(self._next) <= stamp:
            self._shown, self._next = self._next, None
        has_ended = self._next is None and stamp - _stamp(self._shown) > near + (self._shown.duration or 0)
        return None if has_ended else self._shown

    def _peek(self) -> Any:
        self._next = self._next or next(self._frames, None)
        return self._next

    def _seek(self, stamp: int, step: int) -> None:
        """Without an index a seek may land late, so it is tried again from further back."""
        for back in (0, step, 4 * step, 16 * step):
            self._shown = self._next = None
            try:
                self._container.seek(stamp - back, stream=self.stream)
            except av.FFmpegError:
                continue
            self._frames = self._decoded()
            self._shown = next(self._frames, None)
            if self._shown is not None and _stamp(self._shown) <= stamp:
                return

    def _decoded(self) -> Iterator[Any]:
        """A bad packet costs its frames, and a bad container the rest."""
        try:
            for packet in self._container.demux(self.stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:
                    continue
        except (av.InvalidDataError, av.EOFError):
            return

    def _duration_s(self) -> float:
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        if self._container.duration:
            return float(self._container.duration / av.time_base)
        # A recording that was streamed to its file does not say. Its packets are listed, not decoded.
        ends = ((packet.pts or 0) + (packet.duration or 0) for packet in self._container.demux(self.stream))
        return self.seconds(max(ends, default=0))


def _stamp(frame: Any) -> int:
    return int(frame.pts if frame.pts is not None else frame.dts or 0)


def _pixels(frame: Any, size: Dimensions) -> Image.Image:
    plane = frame.reformat(*size, "rgb0", interpolation="AREA").planes[0]
    return Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)


def _colour(frame: Any) -> dict[str, Any]:
    return {"cicp": (int(frame.color_primaries), int(frame.color_trc))}


def _describe(source: ImageSource, clip: _Clip, frame: Any) -> ImageInfo:
    size, orientation = (frame.width, frame.height), _orientation(frame)
    check_size(source, size)
    planes = sum(plane.buffer_size for plane in frame.planes)
    kept = _HELD_FRAMES * planes + _INDEX_BYTES_PER_SECOND * round(clip.duration_s) + colour_bytes(_colour(frame))
    info = ImageInfo(
        ImageSource(source.name),
        None,
        *turned(size, orientation),
        "VIDEO",
        frame=_stamp(frame),
        orientation=orientation,
        cost=DecodeCost(4, 0, kept, 16),
        time_s=clip.seconds(_stamp(frame)),
        duration_s=clip.duration_s,
    )
    aspect = float(clip.stream.sample_aspect_ratio or 1)
    info = with_square_pixels(info, 1 / aspect if orientation >= 5 else aspect)
    return info.noting(*colour_notices(source.name, _colour(frame)))


def _orientation(frame: Any) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    a, b, c, d = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _ORIENTATIONS.get(tuple((value > 0) - (value < 0) for value in (a, b, c, d)), 1)  # type: ignore[arg-type]


@contextmanager
def _reading(source: ImageSource) -> Iterator[_Clip]:
    try:
        yield open_file.kept_open(source, _opened)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise source.unreadable(
            f"the video is damaged, incomplete or of an unsupported kind ({error.strerror})"
        ) from None


@contextmanager
def _opened(source: ImageSource) -> Iterator[_Clip]:
    with source.open() as file:
        kind = formats.container(file.read(formats.HEAD_BYTES))
        if kind is None:
            raise source.unreadable("it changed while vlmcli was working. Try again")
        file.seek(0)
        with av.open(file, "r", kind, metadata_errors="replace") as container:
            stream = container.streams.best("video")
            if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
                raise source.unreadable("it holds no video, only sound or other data")
            if stream.codec_context is None:
                raise source.unreadable("PyAV has no decoder for its video. Convert it to H.264 first")
            stream.codec_context.thread_count = 1  # Each thread would hold frames of its own.
            yield _Clip(container, stream)
