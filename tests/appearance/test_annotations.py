import numpy as np
import pytest

from streamface.appearance.annotations import read_points
from streamface.errors import StreamfaceError

IMAGE_SIZE = (200, 100)
POINTS = [[20.5, 30], [150, 40.25], [90, 80]]
ROWS = "21.5 31\n151 41.25\n91 81\n"
PTS = f"version: 1\nn_points:  3\n{{\n{ROWS}}}\n"
ASF_ROWS = "0 \t4 \t0.1025 \t0.3 \t0 \t0 \t1\n0 4 0.75 0.4025 1 0 2\n0 4 0.45 0.8 2 1 2\n"
ASF = (
    f"####\n# number of model points\n3\n\n# model points\n{ASF_ROWS}\n# host image\nmy face.jpg\n"
)


def write_and_read_points(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_points(tmp_path / name, IMAGE_SIZE, **options)


@pytest.mark.parametrize(("name", "text"), [("a.pts", PTS), ("A.PTS", ROWS), ("a.ASF", ASF)])
@pytest.mark.parametrize(
    "transform",
    [
        str,
        str.strip,
        str.upper,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  # a note\n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(".", ","),
        lambda text: f"# Søren\n{text}".encode("cp1252"),
    ],
)
def test_read_points_accepts_encoding_and_whitespace_variants(tmp_path, name, text, transform):
    np.testing.assert_allclose(write_and_read_points(tmp_path, name, transform(text)), POINTS)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.pts", "x,y\n" + ROWS.replace(" ", ",")),
        ("a.pts", ROWS.replace(" ", ", ")),
        ("a.pts", ROWS.replace(" ", ";").replace(".", ",")),
        ("a.pts", "3\n2.15e1 31\n151 41.25\n91 81}"),
        ("a.asf", ASF_ROWS),
        ("a.asf", ASF_ROWS.replace("\n", " 0.00 0.00 0.00\n") + "a.bmp"),
    ],
)
def test_read_points_accepts_alternative_separators_and_headers(tmp_path, name, text):
    np.testing.assert_allclose(write_and_read_points(tmp_path, name, text), POINTS)


def test_read_points_honours_zero_pts_origin(tmp_path):
    np.testing.assert_allclose(
        write_and_read_points(tmp_path, "a.pts", PTS, pts_origin=0), np.add(POINTS, 1)
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pts", PTS.replace("91 81\n", ""), "declares 3 points, but the file has 2"),
        ("a.pts", PTS.replace("151", "nan"), "line 5 should be 'x y'"),
        ("a.pts", "21,5,31\n" * 3, "line 1 should be 'x y'"),
        ("a.pts", PTS.replace("151", "1e999"), "outside the 200x100 image"),
        ("a.pts", "0.1 0.3\n0.7 0.4\n0.4 0.8", "unit"),
        ("a.pts", "", "has 0 points"),
        ("a.pts", PTS.encode("utf-16"), "not UTF-8"),
        ("a.asf", ASF.replace("0.75", "150"), "outside the 200x100 image"),
        ("a.asf", ASF.replace("0.75", "?"), "line 7 should be 'path type"),
        pytest.param("a.asf", bytes(2_000_000), "over the limit", id="video"),
    ],
)
def test_read_points_error_names_file_and_cause(tmp_path, name, content, cause):
    with pytest.raises(StreamfaceError, match=f"{name}.*{cause}"):
        write_and_read_points(tmp_path, name, content)
