"""Frames from FFmpeg. Its errors quote the whole URL, so only their cause is passed on, and they are never chained."""

import os
import ssl
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import av

from captk.video.sources import VideoError, address_of, camera_of, is_camera, is_live, shown
from captk_engines.images import check_file
from captk_engines.machine import cpu_threads

# Files that hold their own pictures. A playlist under a film's name could lead to other files, or to the network.
_FILM_FORMATS = "mov,matroska,avi,asf,flv,mpegts,mpeg,mpegvideo,m4v,ogg,mxf,dv,yuv4mpegpipe,h264,hevc"
_NETWORK_PROTOCOLS = "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,crypto,data"
_SILENT_SECONDS = 10.0  # After which a stream counts as dropped.
_MISSING_SECONDS = 0.5  # Headers are seldom exact.
_MOST_GAP_SECONDS = 10.0  # In a format whose clock may start anew, as where recordings are joined.
_BEHIND_SECONDS = 2.0  # Of never having to wait for a packet.

warnings.filterwarnings("ignore", ".* did not use these options", module=__name__)  # Each protocol takes its own.


class Video:
    """An open film, camera or stream."""

    def __init__(self, source: str) -> None:
        self.name = shown(source)
        self._container = _open(source)
        still = av.stream.Disposition.attached_pic | av.stream.Disposition.timed_thumbnails
        streams = [stream for stream in self._container.streams.video if not stream.disposition & still]
        best = self._container.streams.best("video")
        self._stream: Any = best if best in streams else next(iter(streams), None)
        if self._stream is None or self._stream.codec_context is None:
            self._container.close()
            cause = "PyAV has no decoder for it; convert it to H.264" if streams else "it has no moving pictures"
            raise VideoError(f"cannot read {self.name}: {cause}")
        is_file = (self._container.size or 0) > 0 and self._container.format.name not in ("hls", "dash")
        self.is_live = is_camera(source) or (is_live(source) and not (self._container.duration or is_file))
        self.seconds = (self._container.duration or 0) / av.time_base  # As the header has it, or 0.
        decoder = self._stream.codec_context
        decoder.thread_type = "SLICE" if self.is_live else "AUTO"  # A thread for each frame would hold frames back.
        decoder.thread_count = cpu_threads() or 0
        decoder.options = {"skip_loop_filter": "noref"}  # Its blocks vanish in scaling, and spread to no other frame.
        self._reached, self._packets = 0.0, 0
        self._fault: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._container.close()

    def timed_frames(self) -> Iterator[tuple[float, Any]]:
        """Each frame with its seconds as a player shows them, then the end with None. Damage raises only after that."""
        usual = 1 / float(self._stream.guessed_rate or 25)
        may_jump = bool(self._container.format.flags & av.format.Flags.ts_discont.value)
        offset, last, end = -(self._container.start_time or 0) / av.time_base, None, 0.0
        for frame in self._frames():
            stamp = frame.best_effort_timestamp
            now = end if stamp is None else float(stamp * self._stream.time_base) + offset
            if last is not None and (now < last - 1 or (may_jump and now > last + _MOST_GAP_SECONDS)):
                offset, now = offset + end - now, end
            last = max(now, last or 0.0)
            end = last + (float(frame.duration * self._stream.time_base) if frame.duration else usual)
            yield last, frame
        if last is None:
            raise VideoError(f"cannot read {self.name}: none of its frames can be decoded; copy it again")
        yield end, None
        if self._is_cut_short():
            raise VideoError(f"{self.name} is cut short after {end:.1f} s; copy it again")
        if self._fault:
            raise VideoError(f"{self.name} is damaged ({self._fault}), so shots may be missing; copy it again")

    def live_frames(self) -> Iterator[Any]:
        """Frames as they come, until the stream drops. A machine that falls behind skips to the next key frame."""
        waited = asked = time.monotonic()
        is_skipping = False
        try:
            for packet in self._container.demux(self._stream):
                if (now := time.monotonic()) - asked > 0.001:
                    waited = now
                is_skipping = not packet.is_keyframe and (is_skipping or now - waited > _BEHIND_SECONDS)
                if not is_skipping:
                    yield from self._decoded(packet)
                asked = time.monotonic()
        except av.FFmpegError as error:
            raise VideoError(f"lost {self.name} ({_cause(error)})") from None
        raise VideoError(f"lost {self.name} (it ended)")

    def _frames(self) -> Iterator[Any]:
        started = False
        try:
            for packet in self._container.demux():  # Sound too: it may go on after the pictures.
                if packet.pts is not None:
                    self._reached = max(self._reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if packet.stream is self._stream and packet.size:
                    self._packets += 1
                    if packet.is_corrupt and self._container.format.name != "mpegts":  # Which says so of any join.
                        self._fault = "a frame is incomplete"
                    for frame in self._decoded(packet):
                        if not started:  # A recording may begin between key frames.
                            started, self._fault = True, None
                        yield frame
        except av.FFmpegError as error:
            self._fault = _cause(error)
        for frame in self._decoded(None):
            if frame.is_corrupt:
                self._fault = "a frame is incomplete"
            yield frame

    def _decoded(self, packet: Any) -> list[Any]:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError as error:
            self._fault = _cause(error)
            return []

    def _is_cut_short(self) -> bool:
        container, stream = self._container, self._stream
        if container.format.name == "mpegts":  # It has no header, but packets of one size.
            return (container.size or 0) > 0 and all(container.size % size for size in (188, 192, 204))
        if container.format.name == "avi":  # FFmpeg shortens its duration to fit the file.
            return float(stream.frames * stream.time_base) - self._reached > _MISSING_SECONDS
        if "mov" in container.format.name:
            index = stream.index_entries
            return len(index) > 0 and 0 < (container.size or 0) < index[-1].pos + index[-1].size
        return container.duration_estimation_method == "stream" and self.seconds - self._reached > _MISSING_SECONDS


def _open(source: str) -> Any:
    advice = "check its address, user and password"
    try:
        if not is_live(source):
            if error := check_file(source):
                raise VideoError(str(error))
            advice = "it is no film, or its recording or copying never finished"
            allowed = {"protocol_whitelist": "file", "format_whitelist": _FILM_FORMATS}
            return av.open(Path(source), container_options=allowed)
        if is_camera(source):
            camera = camera_of(source)
            advice = "check that it is plugged in, free, and that this program may use it"
            return av.open(camera.name, format=camera.format, container_options=camera.options)
        if source.partition(":")[0].lower().endswith("s"):
            advice = "check its address, user, password and certificate; SSL_CERT_FILE names one to trust"
        options = {
            "protocol_whitelist": _NETWORK_PROTOCOLS,
            "analyzeduration": "200000",  # Microseconds. The default would keep the first caption back for 5 s.
            "rtsp_flags": "prefer_tcp",  # Lost packets smear the picture.
            "tls_verify": "1",
        }
        trusted = ssl.get_default_verify_paths().cafile  # PyAV's wheels look only where Red Hat keeps it.
        if trusted and os.path.getsize(trusted):  # noqa: PTH202
            options["ca_file"] = trusted
        return av.open(address_of(source), container_options=options, timeout=_SILENT_SECONDS)
    except (av.FFmpegError, UnicodeError) as error:
        cause = _cause(error)
    raise VideoError(f"cannot read {shown(source)} ({cause}): {advice}")


def _cause(error: Exception) -> str:
    if isinstance(error, av.ExitError):
        return f"no answer for {_SILENT_SECONDS:g} s"
    return str(getattr(error, "strerror", "Invalid name")).removesuffix(" found when processing input").lower()
