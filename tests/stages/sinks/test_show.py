"""The live page's server. tests/web/test_page.py tests the page itself in a browser."""

import base64
import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

from streamface.errors import StreamfaceError
from streamface.imaging.image_buffer import ImageBuffer
from streamface.pose.angles import Pose
from streamface.recognition.gallery import GalleryStore
from streamface.recognition.matcher_registry import load_matcher
from streamface.stages.sinks import show
from streamface.web import preview
from tests.support.events import FrameFactory, make_face, open_stage, process_frames


@pytest.fixture
def page(monkeypatch):
    monkeypatch.setattr("streamface.web.page_api._LONG_POLL_TIMEOUT_S", 0)
    monkeypatch.setattr(preview, "_MIN_SNAPSHOT_INTERVAL_S", 0)
    monkeypatch.setattr(preview, "_VIEWER_TIMEOUT_S", 1e6)
    with closing(open_stage(show.ShowStage, browser=False, play=False)) as stage:
        yield stage


def send_request(page, path="", body=None, **headers):
    url = urlsplit(page.url)
    with closing(http.client.HTTPConnection(url.hostname, url.port)) as connection:
        http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
        target = path if path.startswith("/") else url.path + path
        connection.request("GET" if body is None else "POST", target, body, http_headers)
        response = connection.getresponse()
        return response.status, response.read()


def call_api(page, endpoint, /, **body):
    return json.loads(send_request(page, f"api/{endpoint}", json.dumps(body))[1])


def fetch_snapshot(page, after=0):
    return call_api(page, "next", source="door", after=after)["snapshot"]


def test_page_requires_token_of_its_run(page):
    assert page.url.startswith("http://127.0.0.1:") and send_request(page)[0] == 200
    with closing(open_stage(show.ShowStage, browser=False)) as other_stage:
        other_path = urlsplit(other_stage.url).path
    for path in ("/", "/page.js", "/%C3%A9/", other_path, other_path + "page.js"):
        assert send_request(page, path)[0] == 403
    assert send_request(page, other_path + "api/run", "{}")[0] == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "127.0.0.1.example.invalid"},
        {"Origin": "http://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
    ],
)
def test_page_rejects_cross_site_request_with_valid_token(page, headers):
    assert send_request(page, "page.js", **headers)[0] == 403
    assert send_request(page, "api/run", "{}", **headers)[0] == 403


def test_page_single_use_url_expires_after_first_request(page):
    path = urlsplit(page._server.create_single_use_url()).path
    assert [send_request(page, path)[0] for _ in range(2)] == [302, 403]


def test_page_rejects_invalid_requests(page):
    assert send_request(page, "server.py")[0] == send_request(page, "api/other", "{}")[0] == 404
    assert (
        send_request(page, "api/next", '{"source": 1}')[0]
        == send_request(page, "api/run", "{")[0]
        == 400
    )
    assert send_request(page, "api/run", " " * 5000)[0] == 413
    assert "no source" in call_api(page, "next", source="other", after=0)["error"]
    assert "--gallery" in call_api(page, "enroll", source="door", track=1, name="Ada")["error"]


def test_page_reads_images_only_while_it_has_a_viewer(page):
    factory = FrameFactory(live=True)
    frame_without_image = factory.make_frame(make_face())
    frame_without_image.image = None
    process_frames(page, frame_without_image)
    assert fetch_snapshot(page) is None
    process_frames(page, factory.make_frame(make_face(name="Ada")))
    snapshot = fetch_snapshot(page)
    image = cv2.imdecode(np.frombuffer(base64.b64decode(snapshot["jpeg"]), np.uint8), 1)
    assert (image.shape, snapshot["faces"][0]["face"]["name"]) == ((240, 320, 3), "Ada")
    assert fetch_snapshot(page, after=snapshot["number"]) is None


def test_page_enrols_views_pinned_when_dialog_opened(page, tmp_path):
    def process_two_seconds(gray_level):
        factory.image = ImageBuffer.from_array(np.full((240, 320, 3), gray_level, np.uint8))
        process_frames(page, *(factory.make_frame(make_face()) for _ in range(50)))

    factory, gallery = FrameFactory(live=True), tmp_path / "people.db"
    with GalleryStore(gallery, create_for=load_matcher("jets").id) as store:
        page._page_api._gallery_path = str(gallery)
        fetch_snapshot(page)
        process_two_seconds(gray_level=120)
        call_api(page, "hold", source="door", track=1)
        process_two_seconds(gray_level=200)
        assert call_api(page, "enroll", source="door", track=1, name="Ada") == "Enrolled Ada."
        assert {view.crop.mean() for view in store.read_views("Ada")} == {120}


def test_slow_page_receives_latest_image_and_every_pose(page):
    factory, after = FrameFactory(live=True), 0
    fetch_snapshot(page)
    for yaws in ([1, 2, 3], [4, 5]):
        process_frames(page, *(factory.make_frame(make_face(yaw=yaw)) for yaw in yaws))
        response = call_api(page, "next", source="door", after=after)
        after = response["snapshot"]["number"]
        assert [sample["angles"][0] for sample in response["samples"]] == yaws
        assert response["snapshot"]["faces"][0]["angles"][0] == yaws[-1]


def test_recenter_removes_camera_tilt_from_yaw_rotation(page):
    factory, tilt = FrameFactory(live=True), Pose(0, 25, 10)
    rotated_pose = Pose.from_matrix(tilt.matrix() @ Pose(40, 0, 0).matrix())
    fetch_snapshot(page)
    process_frames(page, factory.make_frame(make_face(**tilt._asdict())))
    assert "not in view" in call_api(page, "recenter", source="door", track=9)["error"]
    for track, expected in ((1, (40, 0, 0)), (None, rotated_pose)):
        call_api(page, "recenter", source="door", track=track)
        process_frames(page, factory.make_frame(make_face(**rotated_pose._asdict())))
        np.testing.assert_allclose(fetch_snapshot(page)["faces"][0]["angles"], expected, atol=0.01)


def test_recenter_ignores_head_translation(page):
    factory, position = FrameFactory(live=True), (100.0, 0.0, 600.0)
    translated_pose = Pose.from_matrix(Pose(0, 0, 0).to_camera_axes(position).matrix().T)
    assert abs(translated_pose.yaw) > 9
    fetch_snapshot(page)
    process_frames(page, factory.make_frame(make_face()))
    call_api(page, "recenter", source="door", track=1)
    process_frames(
        page, factory.make_frame(make_face(position=position, **translated_pose._asdict()))
    )
    np.testing.assert_allclose(fetch_snapshot(page)["faces"][0]["angles"], (0, 0, 0), atol=0.01)


def test_show_throttles_file_to_real_time_only_with_a_viewer(page, monkeypatch):
    class FakeClock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

        def sleep(self, seconds):
            self.now_s += seconds

    factory, clock = FrameFactory(), FakeClock()
    monkeypatch.setattr(show, "time", clock)
    process_frames(page, *(factory.make_frame() for _ in range(10)))
    assert clock.now_s == 0
    fetch_snapshot(page)
    process_frames(page, *(factory.make_frame() for _ in range(26)))
    assert clock.now_s == pytest.approx(1)


def test_show_error_names_port_option_when_port_is_in_use(page):
    with pytest.raises(StreamfaceError, match=r"show\.port"):
        open_stage(show.ShowStage, port=urlsplit(page.url).port)
