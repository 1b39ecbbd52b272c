"""The `yunet` stage: face detection with YuNet instead of the built-in network."""

from typing import Annotated

from msgspec import Meta

from streamface.frame import Face
from streamface.imaging.image_buffer import ImageBuffer
from streamface.stages.detect import DetectStage

# YuNet was trained on faces of 10 to 300 px.
_MIN_INPUT_FACE_PX = 16


class YunetStage(DetectStage):
    """Detects faces with YuNet, on the schedule of `detect`. Needs `streamface models fetch`."""

    gray_only = False

    min_score: Annotated[float, Meta(gt=0, lt=1, description="Minimum score of a face")] = 0.7

    def open(self) -> None:
        from streamface.detection.yunet import load_yunet

        super().open()
        load_yunet()

    def detect_boxes(self, image: ImageBuffer, t: float | None) -> list[Face]:
        import cv2

        from streamface.detection.search import get_min_face_px
        from streamface.detection.yunet import detect_faces

        image_shape = image.height, image.width
        scale = _MIN_INPUT_FACE_PX / get_min_face_px(image_shape, self.min_face_px, t is None)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        scaled_image = cv2.resize(image.bgr(), size, interpolation=cv2.INTER_AREA)
        faces = detect_faces(scaled_image, self.min_score)
        for face in faces:
            x, y, width, height = (value / scale for value in face.box)
            face.box = x, y, width, height
        return faces
