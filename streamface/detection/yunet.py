"""YuNet (Shiqi Yu and colleagues, MIT licence), a downloadable detector."""

from functools import cache

import cv2
import numpy as np
import onnx

from streamface.frame import Face
from streamface.models.downloads import YUNET
from streamface.models.inference import Session, open_session

_STRIDES_PX = (8, 16, 32)
_OUTPUT_NAMES = [
    f"{head}_{stride}" for stride in _STRIDES_PX for head in ("cls", "obj", "bbox", "kps")
]
_NMS_IOU_THRESHOLD = 0.3


@cache
def load_yunet() -> Session:
    model = onnx.load_from_string(YUNET.read())
    # The file declares a 640x640 input, but the network accepts any multiple of 32.
    for value_info in (*model.graph.input, *model.graph.output):
        value_info.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return open_session(model.SerializeToString())


def detect_faces(bgr: np.ndarray, min_score: float) -> list[Face]:
    """Return boxes in descending score. `roll` is the angle of the line between the eyes."""
    height, width = bgr.shape[:2]
    padded_image = cv2.copyMakeBorder(bgr, 0, -height % 32, 0, -width % 32, cv2.BORDER_CONSTANT)
    session = load_yunet()
    inputs = {
        session.get_inputs()[0].name: padded_image.transpose(2, 0, 1)[None].astype(np.float32)
    }
    outputs = iter(session.run(_OUTPUT_NAMES, inputs))
    faces = []
    for stride in _STRIDES_PX:
        class_scores, objectness, boxes, keypoints = (next(outputs)[0] for _ in range(4))
        scores = np.sqrt(np.clip(class_scores * objectness, 0, 1))[:, 0]
        for cell in np.flatnonzero(scores >= min_score).tolist():
            row, column = divmod(cell, padded_image.shape[1] // stride)
            size = np.exp(boxes[cell, 2:]) * stride
            top_left = (boxes[cell, :2] + (column, row)) * stride - size / 2
            eye_dx, eye_dy = keypoints[cell, 2:4] - keypoints[cell, :2]
            roll = float(np.degrees(np.arctan2(eye_dy, abs(eye_dx) + 0.1 * size[0] / stride)))
            faces.append(Face((*top_left.tolist(), *size.tolist()), float(scores[cell]), roll=roll))
    kept_indices = cv2.dnn.NMSBoxes(
        [face.box for face in faces], [face.score for face in faces], 0, _NMS_IOU_THRESHOLD
    )
    return [faces[index] for index in kept_indices]
