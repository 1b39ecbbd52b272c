"""Names at a simulated door: python -m tools.evaluate.door.

Each person walks up for 2.5 s at 10 frames a second. Their photo grows from a 20 px to a 90 px
face, is tilted, has motion blur, and is encoded as H.264 at CRF 28. Residents are enrolled from
two other photos.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import av
import cv2
import numpy as np

from streamface.enrolment.people import Enrolment
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.media.files import read_clip
from streamface.media.photos import read_photo
from streamface.models.downloads import DIRECTORY_VARIABLE
from tools.evaluate.lfw import find_central_face, list_people
from tools.shared import MODELS
from tools.train.identities import apply_motion_blur

FPS = 10
FRAME_COUNT = 25
FRAME_SIZE = (320, 240)
FACE_RANGE_PX = (20, 90)
MAX_TILT_DEG = 20
MAX_BLUR_FRACTION = 0.08
"""The longest motion blur, as a fraction of the face's size."""
RESIDENT_COUNT = 60
STRANGER_COUNT = 100


def render_walk(
    photo: np.ndarray, box: tuple[float, float, float, float], rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield BGR frames. The tilt is a roll, and the foreshortening of a camera above the face."""
    x, y, width, height = box
    roll_deg, pitch_deg = rng.uniform(-MAX_TILT_DEG, MAX_TILT_DEG, 2)
    start_x, end_x = rng.uniform(0.35, 0.65, 2) * FRAME_SIZE[0]
    background = photo.mean(axis=(0, 1)).tolist()
    for index, size_px in enumerate(np.geomspace(*FACE_RANGE_PX, FRAME_COUNT)):
        scale = size_px / max(width, height)
        scale_xy = np.array([scale, scale * np.cos(np.radians(pitch_deg))])
        resized_photo = cv2.resize(photo, None, None, *scale_xy, cv2.INTER_AREA)
        center = scale_xy * (x + width / 2, y + height / 2)
        step_phase = np.sin(2 * np.pi * 1.8 * index / FPS)
        position = (
            np.interp(index, [0, FRAME_COUNT - 1], [start_x, end_x]),
            FRAME_SIZE[1] / 2 + 0.05 * size_px * step_phase,
        )
        warp = cv2.getRotationMatrix2D(center.tolist(), roll_deg, 1)
        warp[:, 2] += position - center
        frame = cv2.warpAffine(resized_photo, warp, FRAME_SIZE, borderValue=background)
        yield apply_motion_blur(frame, rng.uniform(0, MAX_BLUR_FRACTION) * size_px, rng)


def write_walk(photo_path: Path, clip_path: Path, seed: int) -> bool:
    """Return False, and write nothing, if the photo has no face at its centre."""
    image = read_photo(photo_path)
    if (face := find_central_face(image)) is None:
        return False
    with av.open(clip_path, "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "28", "threads": "1"})
        stream.cctx.width, stream.cctx.height = FRAME_SIZE
        for pixels in render_walk(image.bgr(), face.box, np.random.default_rng(seed)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())
    return True


def collect_decisions(clip_path: Path, gallery_path: Path) -> list[str | None]:
    """The names in the `identity` events of the track that ends as the largest face."""
    stage_names = ("detect", "track", "pose", "normalize", "recognize")
    options = {"recognize.gallery": str(gallery_path)}
    with closing(SynchronousRunner(*stage_names, options=options)) as runner:
        frames = [runner.process_image(image, t) for t, image in read_clip(clip_path)]
    subject_track_ids = {
        face.track
        for frame in frames
        for face in frame.faces
        if abs(face.box[1] + face.box[3] / 2 - FRAME_SIZE[1] / 2) < face.box[3] / 2
        and face.box[2] == max(other.box[2] for other in frame.faces)
    }
    events = [
        fields
        for frame in frames
        for event_type, fields in frame.emitted
        if event_type == "identity"
    ]
    return [event["name"] for event in events if event["track"] in subject_track_ids]


def evaluate_door(directory: Path) -> None:
    people = list_people()
    residents = [name for name, photos in people.items() if len(photos) >= 3][:RESIDENT_COUNT]
    strangers = [name for name, photos in people.items() if len(photos) == 1][:STRANGER_COUNT]
    gallery_path, clip_path = directory / "door.db", directory / "walk.mp4"
    with Enrolment(gallery_path, download=False) as enrolment:
        for name in residents:
            enrolment.add_files(name, people[name][:2])
    counts = Counter[str]()
    for seed, name in enumerate(residents + strangers):
        has_face = write_walk(people[name][-1], clip_path, seed)
        names = collect_decisions(clip_path, gallery_path) if has_face else []
        group = "residents" if name in residents else "strangers"
        counts[f"{group} named"] += name in names
        counts[f"{group} announced"] += None in names
        for wrong_name in set(names) - {name, None}:
            counts["wrong"] += 1
            print(f"  {name} was named {wrong_name}")
    print(
        f"{len(residents)} residents: {counts['residents named'] / len(residents):.0%} named, "
        f"{counts['residents announced'] / len(residents):.0%} announced as strangers; "
        f"{len(strangers)} strangers: {counts['strangers announced'] / len(strangers):.0%} "
        f"announced; {counts['wrong']} wrong names"
    )


def main() -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    with tempfile.TemporaryDirectory() as directory:
        evaluate_door(Path(directory))


if __name__ == "__main__":
    main()
