import cv2
import numpy as np
from click.testing import CliRunner

from streamface import cli
from streamface.enrolment.people import Enrolment
from streamface.errors import UsageError
from streamface.recognition.view import extract_view
from tests.support.recognition import detect_portrait_face


def invoke_gallery(command_line):
    arguments = ["gallery", *command_line.split(), "--gallery", "g.db"]
    return CliRunner().invoke(cli.streamface, arguments)


def test_gallery_commands_merge_list_export_and_remove_views(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faces = [detect_portrait_face(0, frame_index) for frame_index in (0, 20)]
    with Enrolment("g.db", "jets") as enrolment:
        for name, face in zip(("Ben", "Benny"), faces, strict=True):
            enrolment.add(name, [extract_view(face)])
    invoke_gallery("merge Benny Ben")
    rows = np.loadtxt(invoke_gallery("views Ben --out views").stdout.splitlines())
    expected = [[view_number, face.yaw, face.pitch] for view_number, face in enumerate(faces, 1)]
    np.testing.assert_allclose(rows[:, 0], [1, 2])
    np.testing.assert_allclose(rows, expected, atol=6)
    assert np.array_equal(cv2.imread("views/view-2.png"), faces[1].crop)
    assert isinstance(invoke_gallery("remove Ben Ann --view 1").exception, UsageError)
    invoke_gallery("remove Ben --view 1")
    assert invoke_gallery("list").stdout == "Ben\t1\n"
