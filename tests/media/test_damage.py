import re

import numpy as np
import pytest

from tests.support.clips import capture_frames, write_clip

CODECS = {
    "a.mkv": "libx264",
    "a.webm": "libvpx",
    "a.flv": "flv",
    "a.mpg": "mpeg2video",
    "a.wmv": "wmv2",
    "a.mp4": "libx264",
    "a.avi": "mpeg4",
    "a.ts": "libx264",
    "a.nut": "mpeg4",
    "a.mxf": "mpeg2video",
    "a.h264": "libx264",
}


def write_zeroed_copy(clip, start_fraction, path):
    data = bytearray(clip.read_bytes())
    start, zero_count = int(start_fraction * len(data)), len(data) // 4
    data[start : start + zero_count] = bytes(zero_count)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("name", CODECS)
def test_capture_reports_zeroed_quarter(tmp_path, name):
    clip = write_clip(tmp_path / name, 250, (128, 96), CODECS[name])
    assert capture_frames(clip)[1].reason is None
    for start_fraction in (0, 0.25, 0.4, 0.5, 0.75):
        frames, status = capture_frames(
            write_zeroed_copy(clip, start_fraction, tmp_path / f"z{name}")
        )
        assert status.reason, start_fraction
        assert status.state == ("ended" if frames else "failed")


@pytest.mark.parametrize("name", ["intel_asl_bird.mkv", "grid_a1.mpg", "openface_default.wmv"])
def test_capture_reports_zeroed_quarter_of_real_recording(shared_data, tmp_path, name):
    clip = shared_data / "video" / name
    assert capture_frames(clip)[1].reason is None
    _, status = capture_frames(write_zeroed_copy(clip, 0.4, tmp_path / name))
    assert status.state == "ended"
    assert "damaged" in status.reason or "truncated" in status.reason


def test_damage_reason_contains_the_missing_interval(tmp_path):
    clip = write_clip(tmp_path / "a.flv", 200, codec="flv")
    frames, status = capture_frames(write_zeroed_copy(clip, 0.4, clip))
    times = [frame.t for frame in frames]
    index = np.argmax(np.diff(times))
    interval = [float(value) for value in re.findall(r"([\d.]+) s", status.reason)]
    assert interval == pytest.approx(times[index : index + 2], abs=0.05)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mkv", {"audio_codec": "pcm_s16le"}),
        ("a.webm", {"codec": "libvpx-vp9", "pix_fmt": "yuva420p"}),
        ("a.flv", {"audio_codec": "aac"}),
        ("a.mp4", {"audio_codec": "aac"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.mpg", {"container_options": {"muxrate": "2000000"}}),
        ("a.ts", {"container_options": {"muxrate": "500000"}}),
    ],
)
def test_variable_frame_rate_with_padding_is_not_damage(tmp_path, name, settings):
    times = np.cumsum([0, *np.random.default_rng(1).choice([0.04, 0.04, 0.04, 0.2, 2], 59)])
    frames, status = capture_frames(write_clip(tmp_path / name, 60, times=times, **settings))
    assert (len(frames), status.state, status.reason) == (60, "ended", None)
