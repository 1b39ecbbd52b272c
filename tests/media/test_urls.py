from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from streamface.errors import StreamfaceError
from streamface.media.sources import resolve_sources
from streamface.media.urls import (
    expand_variables,
    parse_url,
    redact_argument,
    redact_arguments,
    redact_urls,
)

# Secrets consist of Q, Z and punctuation. No message has Q or Z, so any fragment is detected.
SECRETS = st.text("QZ@#%/?&= '\"+é$:;", max_size=10).map("Q{}Z".format)
URL_TEMPLATES = st.sampled_from(
    [
        "first.last:{}@10.0.0.2:554/live?x=1",
        "me:{}@cam.lan:80/talk.mp4",
        "cam.lan/user=admin&password={}&channel=1.mp4",
        "cam.lan/api/{}.mp4",
        "cam.lan/{}/talk.mkv",
        "10.0.0.2:8080/video?token={}",
        "cam.lan/talk.mp4;session={}",
        "[::1]:80/{}.webm",
    ]
)
MISTYPED_SCHEMES = st.sampled_from(
    [
        *("", "//", "://", "rtsp:/", "rtsp:", "rtsp//", "rstp//", "http;//", "http:\\\\", "htp:/"),
        *(" http://", "'http://", "http ://", "front door=rtsp://", "door=http:/"),
    ]
)
SETTINGS = settings(max_examples=150, deadline=None, database=None)


def assert_no_secret(text):
    assert not {"Q", "Z"} & set(text), text


@seed(1)
@SETTINGS
@given(st.sampled_from(["http", "https", "rtsp", "rtmp"]), URL_TEMPLATES, SECRETS)
def test_url_secret_is_absent_from_name_label_and_messages(scheme, template, secret):
    url = f"{scheme}://{template.format(secret)}"
    (source,) = resolve_sources([url])
    assert_no_secret(repr(source) + source.label + source.name)
    for encoded_url in [url, *parse_url(url).list_encodings()]:
        assert redact_urls(f"Cannot open '{encoded_url}'.") == f"Cannot open '{source.label}'."


@seed(2)
@SETTINGS
@given(MISTYPED_SCHEMES, URL_TEMPLATES, SECRETS)
def test_mistyped_url_error_has_no_secret(scheme, template, secret):
    argument = scheme + template.format(secret)
    with pytest.raises(StreamfaceError) as error:
        resolve_sources([argument])
    assert_no_secret(str(error.value))
    assert_no_secret(redact_arguments(f"No such command {argument!r}.", [argument]))


@pytest.mark.parametrize("url", ["rtsp://me:QZ", "rtsp://me:QZ@cam.lan:port/1", "http://cam&pw=QZ"])
def test_invalid_address_error_keeps_its_remedy_and_no_secret(url):
    with pytest.raises(StreamfaceError, match="host:port") as error:
        resolve_sources([url])
    assert_no_secret(str(error.value))
    assert redact_urls(str(error.value)) == str(error.value)


@pytest.mark.parametrize(
    "path", ["talk.mp4", "a/b c.mp4", "../x@2.png", "C:\\me@work\\a.mp4", "12:30.mp4", "http/a.mp4"]
)
def test_redact_argument_keeps_paths(path):
    assert redact_argument(path) == path


@seed(3)
@SETTINGS
@given(SECRETS)
def test_literal_password_is_encoded_for_ffmpeg(password):
    url = parse_url(f"rtsp://first.last:{password}@10.0.0.2:554/live?x=1")
    expected = f"rtsp://first.last:{quote(password, safe=':')}@10.0.0.2:554/live?x=1"
    assert url.list_encodings() == [expected]


@seed(4)
@SETTINGS
@given(st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1) | st.just("ab#cd"))
def test_variable_round_trips_in_password_path_and_query(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PW", value)
        expanded_url = expand_variables("http://me:${PW}@cam.lan/${PW}/a?to=a@b.org&pw=${PW}")
    url = urlsplit(parse_url(expanded_url).list_encodings()[0])
    assert (url.hostname, unquote(url.password)) == ("cam.lan", value)
    assert unquote(url.path.split("/")[1]) == parse_qs(url.query)["pw"][0] == value


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("${V}", "rtsp://me:pw@cam.lan/a?b=c"),
        ("rtsp://${V}", "me:pw@cam.lan/a?b=c"),
        ("rtsp://${V}/a", "cam.lan:554"),
        ("rtsp://me:pw@${V}/a", "[::1]:554"),
    ],
)
def test_variable_with_an_address_is_not_encoded(template, value, monkeypatch):
    monkeypatch.setenv("V", value)
    assert expand_variables(template) == template.replace("${V}", value)


@pytest.mark.parametrize(
    ("url", "userinfo", "host"),
    [
        ("rtsp://me@work.org:pw@cam/1", "me@work.org:pw", "cam"),
        ("rtsp://me:123/abc@10.0.0.2/1", "me:123/abc", "10.0.0.2"),
        ("rtsp://me:123#abc@cam/1", "me:123#abc", "cam"),
        ("rtsp://me:pw@cam.lan/live@1", "me:pw", "cam.lan"),
        ("rtsp://me:pw@cam/live@1", "me:pw", "cam"),
        ("rtsp://me:p@ss/word@cam.lan/1", "me:p@ss/word", "cam.lan"),
        ("http://me:pw@cam.lan?mail=me@work.org", "me:pw", "cam.lan"),
        ("http://cam:80/video?mail=me@work.org", "", "cam"),
        ("rtsp://cam:554/live@1", "", "cam"),
    ],
)
def test_parse_url_distinguishes_at_signs_in_password_and_path(url, userinfo, host):
    assert (parse_url(url).userinfo, parse_url(url).host) == (userinfo, host)


def test_redact_urls_redacts_unparsed_urls_only_if_they_have_secrets():
    assert redact_urls("at mqtt://me:hunter2@hub:1883.") == "at mqtt://hub:1883."
    assert redact_urls("http://cam/a?user=me&pwd=hunter2") == "http://cam"
    for message in ["Open http://127.0.0.1:80/?token=abc", "on ipc:///run/a.sock", "tcp://*:5555"]:
        assert redact_urls(message) == message
