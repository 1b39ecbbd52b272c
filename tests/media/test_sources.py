import pytest

from streamface.errors import StreamfaceError, UsageError
from streamface.media.sources import resolve_sources


@pytest.fixture
def media_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOOR_URL", "rtsp://me:pw@cam.lan/1")
    (tmp_path / "day").mkdir()
    (tmp_path / "day/1.asf").touch()
    for name in ["a=b.mp4", "b.mp4", "7", "day/b.MOV", "day/B.mkv", "day/1.jpg", "day/._b.MOV"]:
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["0", "/dev/video2"], [("0", "camera"), ("2", "camera")]),
        (["7"], [("7", "video")]),
        (["a=b.mp4", "c=b.mp4"], [("a=b", "video"), ("c", "video")]),
        (["b.mp4", "b=0"], [("b-2", "video"), ("b", "camera")]),
        (["day/"], [("B", "video"), ("b-2", "video"), ("day", "images")]),
        (["x=day"], [("x-B", "video"), ("x-b-2", "video"), ("x-day", "images")]),
        (["rtsp://a:b=c@cam.lan/1"] * 2, [("cam.lan", "stream"), ("cam.lan-2", "stream")]),
        (["door=http://[::1]:80/a?b=c"], [("door", "stream")]),
        (["http://hub:1984/api/stream.mp4?src=door"], [("hub", "stream")]),
        (["udp://@:1234", "tcp://pi:88?listen"], [("udp", "stream"), ("pi", "stream")]),
        (["${DOOR_URL}"], [("cam.lan", "stream")]),
        (["https://example.org/talk.MP4?key=1"], [("example.org", "video")]),
    ],
)
def test_resolve_sources_assigns_names_and_kinds(media_directory, arguments, expected):
    assert [(source.name, source.kind) for source in resolve_sources(arguments)] == expected


def test_resolve_sources_rejects_invalid_arguments(media_directory, tmp_path):
    with pytest.raises(UsageError, match="named 'a'"):
        resolve_sources(["a=0", "a=1"])
    with pytest.raises(UsageError, match="NO_SUCH_VARIABLE"):
        resolve_sources(["rtsp://a:${NO_SUCH_VARIABLE}@cam.lan"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(StreamfaceError, match="no videos or images"):
        resolve_sources(["empty"])
