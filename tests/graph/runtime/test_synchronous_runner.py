from contextlib import closing

import pytest

from streamface.errors import UsageError
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from tests.support.recognition import read_portrait


@pytest.fixture
def image():
    return ImageBuffer.from_array(read_portrait(0))


def test_runner_keeps_tracks_across_video_frames_but_not_across_stills(image):
    with closing(SynchronousRunner("detect", "track")) as runner:
        frames = [runner.process_image(image, index / 30) for index in range(3)]
    assert [(frame.index, frame.faces[0].track) for frame in frames] == [(0, 0), (1, 0), (2, 0)]
    with closing(SynchronousRunner("detect", "track")) as runner:
        assert [runner.process_still(image).ended_tracks for _ in range(2)] == [[0], [1]]


def test_runner_applies_options_to_frame_from_another_runner(image):
    frame = SynchronousRunner("detect", "track").process_still(image)
    assert frame.faces[0].position is None
    wide_z, narrow_z = (
        SynchronousRunner("pose", options={"pose.fov_deg": fov_deg})
        .process_frame(frame)
        .faces[0]
        .position[2]
        for fov_deg in (120, 60)
    )
    assert narrow_z / wide_z == pytest.approx(3)


def test_runner_rejects_unknown_option_and_unlisted_stage():
    with pytest.raises(UsageError, match="fov"):
        SynchronousRunner("pose", options={"pose.fov": 90})
    with pytest.raises(ValueError, match="detect"):
        SynchronousRunner("pose", options={"detect.min_face_px": 40})
