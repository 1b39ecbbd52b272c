"""The people of Labeled Faces in the Wild, and the face that each photo's label refers to."""

from pathlib import Path

from streamface.enrolment.view_extraction import analyze_photo
from streamface.frame import Face
from streamface.imaging.image_buffer import ImageBuffer
from tools.shared import DATA


def list_people() -> dict[str, list[Path]]:
    directories = sorted((DATA / "lfw/images").iterdir())
    return {path.name: sorted(path.glob("*.jpg")) for path in directories}


def find_central_face(image: ImageBuffer) -> Face | None:
    for face in analyze_photo(image):
        x, y, width, height = face.box
        if 0 < image.width / 2 - x < width and 0 < image.height / 2 - y < height:
            return face
    return None
