import io
import json
import unicodedata

from hypothesis import example, given
from hypothesis import strategies as st

from streamface.system.terminal import escape_control_characters, write_data


class TerminalStream(io.TextIOWrapper):
    def isatty(self):
        return True


def capture_data(stream_class, data):
    stream = stream_class(io.BytesIO())
    write_data(stream, data)
    return stream.buffer.getvalue()


@given(st.text(st.characters(exclude_categories=())))
@example("\x1b]0;title\x07\x9b2J\x7f\r\n\udc9b")
def test_escape_control_characters_leaves_none(text):
    assert not {"Cc", "Cs"} & set(map(unicodedata.category, escape_control_characters(text)))


def test_escape_control_characters_preserves_printable_text():
    text = "Zoë 李 مینا\u200cپور C:\\clips\\a b.mp4"
    assert escape_control_characters(text) == text


@given(st.text())
@example("\x9b2J\x7f\u202e")
def test_write_data_keeps_json_equivalent_on_a_terminal(text):
    line = json.dumps(text, ensure_ascii=False).encode() + b"\n"
    assert json.loads(capture_data(TerminalStream, line)) == text


def test_write_data_escapes_only_for_a_terminal():
    row = "1,a\x1b[2J\x9b\r.jpg\r\n".encode()
    assert capture_data(io.TextIOWrapper, row) == row
    assert capture_data(TerminalStream, row) == b"1,a\\u001b[2J\\u009b\\u000d.jpg\n"
