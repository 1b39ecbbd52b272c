import functools
import random
import threading
from fractions import Fraction
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import av
import numpy as np
import pytest
from PIL import Image

from streamface.frame import Frame
from streamface.media.files import read_clip
from streamface.media.frame_count import estimate_frame_count
from streamface.media.sources import parse_source
from streamface.media.timeline import Timeline
from tests.support.clips import (
    capture_frames,
    make_indexed_image,
    open_capture,
    read_image_index,
    write_clip,
)

# The displayed size and time of the last frame, and the number of frames.
CONTAINERS = {
    "phone_rotated_face.mov": (480, 640, 0.998, 25),
    "rotated_ccw90.mp4": (270, 480, 0.534, 17),
    "hdr_pq_hevc10.mp4": (320, 180, 12.96, 325),
    "vfr_screen_capture.mp4": (3026, 1386, 7.156, 63),
    "sar_2to1.mp4": (1280, 360, 4.967, 150),
    "interlaced_raw.h264": (320, 240, 9.96, 250),
    "resolution_change_no_timestamps.ivf": (1280, 720, 19.96, 500),
    "resolution_change_live_vp9.webm": (1280, 720, 19.96, 500),
    "av1.mkv": (640, 360, 4.96, 125),
    "mjpeg_422.avi": (480, 270, 1.76, 23),
    "start_nonzero.ts": (640, 426, 0.067, 3),
    "odd_161x121_vp9.webm": (161, 121, 0.968, 30),
    "full_range_yuvj.mp4": (320, 240, 1.967, 60),
    "grey_single_frame.avi": (176, 144, 0, 1),
    "animated.gif": (480, 270, 2.83, 35),
}


def read_indices(frames):
    return [read_image_index(frame.image.gray) for frame in frames]


@pytest.mark.parametrize("name", CONTAINERS)
def test_capture_reads_size_times_and_frame_count_of_each_container(shared_data, name):
    width, height, last_t, frame_count = CONTAINERS[name]
    times = []
    for record in open_capture(shared_data / "containers" / name).read_frames():
        if isinstance(record, Frame):
            last_frame = record
            times.append(record.t)
    assert (record.state, record.reason) == ("ended", None)
    assert (last_frame.width, last_frame.height, last_frame.index) == (
        width,
        height,
        frame_count - 1,
    )
    assert (times[0], times[-1]) == pytest.approx((0, last_t), abs=1e-3)
    assert all(a < b for a, b in pairwise(times))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a b%20d=é:1.MP4", {}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("browser.webm", {"codec": "libvpx", "container_options": {"live": "1"}}),
        ("b-frames.avi", {}),
        ("b-frames-mpeg4.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("elementary.h264", {}),
        ("audio-first.mkv", {"audio_codec": "aac"}),
        ("broadcast.ts", {"audio_codec": "mp2"}),
        ("deep.mp4", {"pix_fmt": "yuv444p10le"}),
        ("odd.mkv", {"codec": "ffv1", "pix_fmt": "yuv422p", "size": (65, 49)}),
    ],
)
def test_capture_yields_each_frame_once_with_its_timestamp(tmp_path, name, settings):
    frames, status = capture_frames(write_clip(tmp_path / name, 30, **settings))
    assert read_indices(frames) == list(range(30))
    assert [frame.t for frame in frames] == pytest.approx(np.arange(30) / 25, abs=1e-3)
    assert (status.state, status.reason, status.index) == ("ended", None, 29)


def test_read_clip_does_not_copy_yuv420p_planes(tmp_path):
    _, image = next(read_clip(write_clip(tmp_path / "a.mp4")))
    assert all(isinstance(plane.base, av.video.plane.VideoPlane) for plane in image.planes)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_capture_applies_display_matrix_and_pixel_aspect(tmp_path, quarter_turns, is_mirrored):
    def configure_stream(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frames, _ = capture_frames(write_clip(tmp_path / "a.mp4", 6, prepare=configure_stream))
    expected = np.rot90(make_indexed_image(5, (128, 48)), quarter_turns)[
        :, :: -1 if is_mirrored else 1
    ]
    assert np.abs(frames[5].image.bgr().astype(int) - expected).mean() < 6


def test_capture_applies_45_degree_display_matrix(tmp_path):
    clip = write_clip(
        tmp_path / "a.mp4", 1, (64, 64), prepare=lambda stream: stream.set_display_rotation(45)
    )
    gray = capture_frames(clip)[0][0].image.gray
    assert gray[32, 2] > 200 > gray[2, 32]


@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [("mjpeg", "yuvj422p"), ("ffv1", "bgr0"), ("ffv1", "yuv420p10le"), ("ffv1", "gray")],
)
def test_capture_preserves_levels_in_each_pixel_format(tmp_path, codec, pix_fmt):
    frames, _ = capture_frames(write_clip(tmp_path / "a.mkv", 1, codec=codec, pix_fmt=pix_fmt))
    bgr = frames[0].image.bgr().astype(int)
    assert [*bgr[4, 4], *bgr[4, 50]] == pytest.approx([230] * 3 + [60] * 3, abs=4)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_capture_tone_maps_hdr(tmp_path, transfer):
    options = {"x264-params": f"transfer={transfer}"}
    clip = write_clip(tmp_path / "a.mp4", 1, pix_fmt="yuv420p10le", options=options)
    bgr = capture_frames(clip)[0][0].image.bgr().astype(int)
    # A signal of 60/255 is 4.4 nits in PQ and 8.3 in HLG, against a white of 203.
    expected = 255 * ((4.4 if transfer == "smpte2084" else 8.3) / 203) ** (1 / 2.4)
    assert bgr[4, 50, 1] == pytest.approx(expected, abs=3)
    assert bgr[4, 4, 1] > 238


def test_capture_omits_frames_excluded_by_edit_list(tmp_path):
    times = (np.arange(20) - 5) / 25
    frames, status = capture_frames(write_clip(tmp_path / "a.mp4", times=times))
    assert read_indices(frames) == list(range(5, 20))
    assert (frames[0].t, status.reason) == (0, None)


def test_capture_times_increase_across_concatenated_recordings(tmp_path):
    segment = write_clip(tmp_path / "a.ts", 40).read_bytes()
    (tmp_path / "a.ts").write_bytes(2 * segment)
    frames, _ = capture_frames(tmp_path / "a.ts")
    assert [frame.t for frame in frames] == pytest.approx(np.arange(80) / 25, abs=1e-3)


def test_timeline_increases_and_follows_out_of_order_timestamps():
    generator = random.Random(1)
    timeline = Timeline(0.04)
    timestamps = [
        100 + (index + generator.choice([-2, -1, 0, 0, 0, 2])) / 25 for index in range(2000)
    ]
    times = [
        timeline.add_timestamp(None if generator.random() < 0.05 else timestamp)
        for timestamp in timestamps
    ]
    assert all(a < b for a, b in pairwise(times))
    assert np.abs(np.array(times) - np.arange(2000) / 25).max() < 0.3


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
@pytest.mark.parametrize("open_gop", [0, 1])
def test_capture_time_range_keeps_original_indices_and_times(tmp_path, name, open_gop):
    clip = write_clip(tmp_path / name, 80, options={"x264-params": f"open-gop={open_gop}"})
    for first_index in (1, 39, 40, 47):
        frames, status = capture_frames(clip, start_s=first_index / 25, end_s=2.4)
        assert (
            read_indices(frames)
            == [frame.index for frame in frames]
            == list(range(first_index, 60))
        )
        assert frames[0].t == pytest.approx(first_index / 25)
        assert (status.state, status.reason) == ("ended", None)


def test_capture_fails_when_start_is_after_last_frame(tmp_path):
    frames, status = capture_frames(write_clip(tmp_path / "a.mp4"), start_s=5)
    assert (frames, status.state) == ([], "failed")
    assert "0.76 s" in status.reason


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_capture_reads_truncated_file_and_reports_last_time(tmp_path, name, threads):
    options = {"movflags": "faststart"} if name == "a.mp4" else None
    clip = write_clip(tmp_path / name, 200, options={"bf": "0"}, container_options=options)
    with av.open(str(clip)) as container:
        packet = list(container.demux())[105]
    clip.write_bytes(clip.read_bytes()[: packet.pos + packet.size // 2])
    frames, status = capture_frames(clip, threads=threads)
    assert read_indices(frames)[:105] == list(range(105))
    assert "truncated" in status.reason
    assert f"{frames[-1].t:.2f} s" in status.reason


def write_audio_with_cover_art(path):
    with av.open(str(path), "w") as container:
        audio = container.add_stream("mp3", 48000, layout="mono")
        cover = container.add_stream("mjpeg", width=64, height=48, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        container.mux(cover.encode(av.VideoFrame.from_ndarray(make_indexed_image(0), "bgr24")))
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 48000), np.float32), "fltp", "mono")
        frame.rate = 48000
        container.mux(audio.encode(frame) + audio.encode(None))


@pytest.mark.parametrize(
    ("name", "write_file", "cause"),
    [
        ("a.mp4", lambda path: path.touch(), "empty"),
        ("a.mp4", lambda path: path.write_text("notes\n" * 500), "not a video"),
        ("a.txt", lambda path: path.write_text("notes\n" * 500), "no video"),
        ("a.mp3", write_audio_with_cover_art, "audio but no video"),
        ("a.mp4", lambda path: path.write_bytes(write_clip(path).read_bytes()[:999]), "truncated"),
    ],
)
def test_capture_rejects_non_video_with_one_line_error(tmp_path, name, write_file, cause):
    write_file(tmp_path / name)
    frames, status = capture_frames(tmp_path / name)
    assert (frames, status.state) == ([], "failed")
    assert cause in status.reason
    assert name in status.reason
    assert "\n" not in status.reason


def test_capture_accepts_non_utf8_metadata(tmp_path):
    clip = write_clip(tmp_path / "a.avi", 3)
    assert b"Lavf" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert read_indices(capture_frames(clip)[0]) == [0, 1, 2]


def test_capture_rejects_frames_over_pixel_limit(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W10000 H10000 F25:1 C420\nFRAME\n")
    assert "over the limit" in capture_frames(tmp_path / "a.y4m")[1].reason


def test_unknown_hardware_error_lists_valid_devices(tmp_path):
    _, status = capture_frames(write_clip(tmp_path / "a.mp4"), hardware="invalid")
    assert status.state == "failed"
    assert "'invalid'" in status.reason
    assert "one of" in status.reason


def test_capture_reads_every_frame_over_http(tmp_path):
    write_clip(tmp_path / "a.mkv")
    Image.fromarray(make_indexed_image(7)).save(tmp_path / "b.jpg")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            frames, status = capture_frames(f"http://127.0.0.1:{server.server_port}/a.mkv?key=1")
            snapshots, _ = capture_frames(f"http://127.0.0.1:{server.server_port}/b.jpg")
        finally:
            server.shutdown()
    assert read_indices(frames) == list(range(20))
    assert read_indices(snapshots) == [7]
    assert (status.state, frames[0].live) == ("ended", False)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_estimate_frame_count_respects_time_range(tmp_path, name):
    source = parse_source(str(write_clip(tmp_path / name, 50)))
    assert (estimate_frame_count(source), estimate_frame_count(source, 0.4, 1.2)) == (50, 20)
