import os
from contextlib import contextmanager

import av
import numpy as np
import pytest
from PIL import Image

from streamface.errors import StreamfaceError, UsageError
from streamface.frame import Frame, SourceStatus
from streamface.graph.stage import Context
from streamface.imaging.image_buffer import ImageBuffer
from streamface.stages.sinks.video import VideoStage
from tests.support.clips import (
    capture_frames,
    make_indexed_image,
    open_capture,
    read_image_index,
    write_clip,
)


@contextmanager
def open_video_stage(path, run_failed=False, **context):
    stage = VideoStage(Context("clip", ("clip",), **context), path=str(path))
    stage.open()
    try:
        yield stage
    finally:
        stage.run_failed = run_failed
        stage.close()


def transcode_source(source, path, **options):
    with open_video_stage(path, inputs={"clip": str(source)}) as stage:
        for record in open_capture(source, **options).read_frames():
            if isinstance(record, SourceStatus):
                stage.stream_changed(record)
            else:
                record.overlay = record.image
                stage.process(record)
    return path


def make_live_frame(index, t, size=(64, 48)):
    return Frame(
        "clip",
        index,
        t,
        overlay=ImageBuffer.from_array(make_indexed_image(index, size)),
        live=True,
    )


def measure_audio_times_s(path):
    """Return the start of the beep and the end of the audio, in seconds from the first frame."""
    with av.open(str(path)) as container:
        origin_s = next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        onsets = []
        for frame in container.decode(audio=0):
            loud_samples = np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.25)
            onsets += [frame.time + sample / frame.rate for sample in loud_samples[:1]]
    return onsets[0] - origin_s, frame.time + frame.samples / frame.rate - origin_s


@pytest.mark.parametrize("suffix", [".mp4", ".MKV", ".webm"])
def test_video_preserves_variable_frame_timestamps(tmp_path, suffix):
    times = [0, 0.005, 0.1, 0.11, 1.7, 1.74, 2.5]
    source = write_clip(tmp_path / "in.mkv", 7, times=times)
    frames, status = capture_frames(transcode_source(source, tmp_path / f"out{suffix}"))
    assert [frame.t for frame in frames] == pytest.approx(times, abs=1e-3)
    assert [read_image_index(frame.image.gray) for frame in frames] == list(range(7))
    assert status.reason is None


@pytest.mark.parametrize("start_s", [0, 0.2])
@pytest.mark.parametrize(
    ("name", "audio_codec", "suffix", "expected"),
    [
        ("in.mp4", "aac", ".mp4", "aac"),
        ("in.mkv", "aac", ".mp4", "aac"),
        ("in.mov", "pcm_s16le", ".mp4", "aac"),
        ("in.ts", "mp2", ".mkv", "aac"),
        ("in.mp4", "aac", ".webm", "opus"),
    ],
)
def test_video_keeps_audio_synchronized(tmp_path, name, audio_codec, suffix, expected, start_s):
    source = write_clip(tmp_path / name, 40, audio_codec=audio_codec, audio_delay_s=0.1)
    output = transcode_source(source, tmp_path / f"out{suffix}", start_s=start_s, end_s=1.2)
    onset_s, end_s = measure_audio_times_s(output)
    assert onset_s == pytest.approx(0.4 - start_s, abs=0.025)
    assert end_s == pytest.approx(1.2 - start_s, abs=0.08)
    with av.open(str(output)) as container:
        assert container.streams.audio[0].codec_context.codec.canonical_name == expected


@pytest.mark.parametrize("name", ["odd_161x121_vp9.webm", "full_range_yuvj.mp4", "animated.gif"])
def test_video_preserves_pixels_and_duration(shared_data, tmp_path, name):
    source = shared_data / "containers" / name
    source_frames, output_frames = (
        capture_frames(source)[0],
        capture_frames(transcode_source(source, tmp_path / "o.mp4"))[0],
    )
    assert [frame.t for frame in output_frames] == pytest.approx(
        [frame.t for frame in source_frames], abs=1e-4
    )
    original = source_frames[-1].image.bgr().astype(int)
    assert (
        np.abs(
            output_frames[-1].image.bgr()[: len(original), : source_frames[0].width] - original
        ).mean()
        < 5
    )
    with av.open(str(source)) as source_file, av.open(str(tmp_path / "o.mp4")) as output_file:
        assert output_file.duration == pytest.approx(source_file.duration, abs=20_000)


def test_live_video_rescales_frames_and_shortens_long_gaps(tmp_path):
    with open_video_stage(tmp_path / "o.mp4", live=True) as stage:
        for frame in (
            make_live_frame(0, 7),
            make_live_frame(1, 7.1, (128, 96)),
            make_live_frame(2, 90_000),
        ):
            stage.process(frame)
        stage.stream_changed(SourceStatus("clip", "ended"))
    frames, _ = capture_frames(tmp_path / "o.mp4")
    assert [(read_image_index(frame.image.gray), frame.width) for frame in frames] == [
        (0, 64),
        (1, 64),
        (2, 64),
    ]
    assert [frame.t for frame in frames] == pytest.approx([0, 0.1, 5.1])


def test_live_video_is_decodable_while_being_written(tmp_path):
    with open_video_stage(tmp_path / "o.mp4", live=True) as stage:
        for index in range(200):
            stage.process(make_live_frame(index, index / 30))
        frames, _ = capture_frames(tmp_path / "o.mp4")
    assert [read_image_index(frame.image.gray) for frame in frames[:60]] == list(range(60))


def test_restarted_live_video_continues_in_a_second_file(tmp_path):
    for index in (0, 1):
        with open_video_stage(tmp_path / "o.mp4", live=True) as stage:
            stage.process(make_live_frame(index, index))
    for index, path in enumerate([tmp_path / "o.mp4", next(tmp_path.glob("o.*.mp4"))]):
        assert read_image_index(capture_frames(path)[0][0].image.gray) == index


def test_failed_run_keeps_previous_video_and_writes_decodable_partial_file(tmp_path):
    (tmp_path / "o.mp4").write_text("earlier")
    with open_video_stage(tmp_path / "o.mp4", run_failed=True) as stage:
        stage.process(make_live_frame(0, 0))
    assert (tmp_path / "o.mp4").read_text() == "earlier"
    assert len(capture_frames(tmp_path / "o.failed.mp4")[0]) == 1


def test_video_stage_writes_single_photo_as_image(tmp_path):
    Image.fromarray(make_indexed_image(9)).save(tmp_path / "in.png")
    assert (
        np.asarray(Image.open(transcode_source(tmp_path / "in.png", tmp_path / "o.png")))
        == make_indexed_image(9)
    ).all()


@pytest.mark.parametrize(
    ("path", "message"), [("o.doc", "one of the suffixes"), ("o.mp4", "{source}")]
)
def test_video_stage_rejects_invalid_path_during_planning(path, message):
    with pytest.raises(UsageError, match=message):
        VideoStage(Context(sources=("a", "b")), path=path).enabled()


@pytest.mark.system
def test_video_plays_in_a_browser(tmp_path, find_program):
    playwright = pytest.importorskip("playwright.sync_api")
    source = write_clip(
        tmp_path / "in.mkv", 25, (65, 49), "ffv1", "yuv444p10le", audio_codec="pcm_s16le"
    )
    transcode_source(source, tmp_path / "o.mp4")
    (tmp_path / "page.html").write_text("<video src='o.mp4' autoplay muted></video>")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=find_program("chromium")).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_function("document.querySelector('video').ended")
        playback_state = page.eval_on_selector(
            "video", "v => [v.videoWidth, v.duration, v.webkitAudioDecodedByteCount > 0]"
        )
    assert playback_state == [66, pytest.approx(1, abs=0.05), True]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_video_stage_reports_full_disk(tmp_path):
    (tmp_path / "o.mp4").symlink_to("/dev/full")
    with pytest.raises(StreamfaceError, match="No space left"):
        transcode_source(write_clip(tmp_path / "in.mp4"), tmp_path / "o.mp4")
