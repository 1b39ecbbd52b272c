"""Person id accuracy: python -m tools.evaluate.people [clips | door | calibrate DIRECTORY].

`clips` and `door` score ids on videos, with nobody enrolled. `calibrate` compares the thresholds in
streamface/people/thresholds.py with the similarities in a directory of FairFace's photos.
"""

import os
import random
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

import streamface
from streamface.events.schema import Event, PoseEvent
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.files import read_clip
from streamface.media.photos import read_photo
from streamface.models.downloads import DIRECTORY_VARIABLE
from streamface.people.thresholds import get_match_threshold
from tools.evaluate.door import write_walk
from tools.evaluate.lfw import list_people
from tools.shared import DATA, MODELS
from tools.tables import print_table

SHUFFLE_SEEDS = (0, 1, 2)
DOOR_PERSON_COUNT = 50
CALIBRATION_PHOTO_COUNT = 1500
PERSON_COUNTS = (1, 10, 100, 1000)
FALSE_MERGE_RATE = 0.003
INTERVIEW_SHOTS = ("a1", "b", "a2", "b")
GROUP_CLIPS = {
    "openface_multi_face.avi": 3,
    "derf_four_people.mp4": 4,
    "intel_walking_three.mp4": 3,
    "mil_david.mp4": 1,
    "mil_faceocc2.mp4": 1,
}
"""The number of people in each clip."""


class FaceRow(NamedTuple):
    source: str
    frame_index: int
    person_id: int | None
    is_largest_face: bool


def write_video(path: Path, frames: Iterable[np.ndarray]) -> None:
    """Encode BGR frames of one size at 30 frames per second."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"crf": "18", "preset": "ultrafast"})
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.cctx.height, stream.cctx.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        container.mux(stream.encode())


def list_rows(events: Iterable[Event]) -> list[FaceRow]:
    """One row per face. As in a CSV file, an id also covers its track's undecided rows."""
    poses = [event for event in events if isinstance(event, PoseEvent)]
    rows, next_person_ids = [], dict[tuple[str, int | None], int]()
    for pose in reversed(poses):
        for face in pose.faces:
            track_key = (pose.source, face.track)
            if face.person is not None:
                next_person_ids[track_key] = face.person
            is_largest = face is max(pose.faces, key=lambda other: other.box[2])
            rows.append(
                FaceRow(pose.source, pose.frame or 0, next_person_ids.get(track_key), is_largest)
            )
    return rows[::-1]


def score_ids(pairs: Iterable[tuple[str, int | None]]) -> tuple[int, int, float]:
    """From (true person, id) pairs: ids, ids that mix people, and the fraction under a main id."""
    counts = Counter(pairs)
    people_by_id, main_counts = defaultdict(set), Counter[str]()
    for (person, person_id), count in counts.items():
        if person_id is not None:
            people_by_id[person_id].add(person)
            main_counts[person] = max(main_counts[person], count)
    mixed_count = sum(len(people) > 1 for people in people_by_id.values())
    return len(people_by_id), mixed_count, main_counts.total() / counts.total()


def evaluate_shots(title: str, shots: list[tuple[str, Path]]) -> list[object]:
    """Join the clips of (true person, clip) pairs with hard cuts, and score the ids."""
    people = []

    def iterate_frames() -> Iterator[np.ndarray]:
        for person, path in shots:
            for _, image in read_clip(path):
                people.append(person)
                yield image.bgr()

    with tempfile.TemporaryDirectory() as directory:
        write_video(video_path := Path(directory, "shots.mp4"), iterate_frames())
        rows = list_rows(streamface.analyze(video_path, include=["people"]))
    id_count, mixed_count, fraction = score_ids(
        (people[row.frame_index], row.person_id) for row in rows
    )
    subject_fraction = score_ids(
        (people[row.frame_index], row.person_id) for row in rows if row.is_largest_face
    )[2]
    return [
        title,
        len(set(people)),
        id_count,
        mixed_count,
        f"{fraction:.1%}",
        f"{subject_fraction:.1%}",
    ]


def iterate_shot_lists() -> Iterator[tuple[str, list[tuple[str, Path]]]]:
    yield "GRID interview", [(name[0], DATA / f"video/grid_{name}.mpg") for name in INTERVIEW_SHOTS]
    shots = [(path.name[:6], path) for path in sorted(DATA.glob("zju_blinks/*.mp4"))]
    for seed in SHUFFLE_SEEDS:
        yield f"zju_blinks, order {seed}", random.Random(seed).sample(shots, len(shots))


def evaluate_clip(name: str) -> list[object]:
    events = list(streamface.analyze(DATA / "video" / name, include=["people"]))
    track_count = sum(event.type == "track" for event in events) // 2
    counts = Counter(row.person_id for row in list_rows(events))
    return [name, GROUP_CLIPS[name], track_count, dict(counts)]


def evaluate_clips() -> None:
    print_table(
        "Shots of one person each, joined into one video",
        ["Video", "People", "Ids", "Ids that mix people", "Rows under the main id", "Largest face"],
        starmap(evaluate_shots, iterate_shot_lists()),
    )
    header = ["Clip", "People", "Tracks", "Rows per id"]
    print_table("Clips without cuts", header, map(evaluate_clip, GROUP_CLIPS))


def evaluate_door() -> None:
    """Each LFW person walks up to the simulated door twice, as two photos, in one run."""
    photos_by_name = {name: photos for name, photos in list_people().items() if len(photos) >= 3}
    walks = [
        (name, photos[photo_index])
        for photo_index in (0, 1)
        for name, photos in list(photos_by_name.items())[:DOOR_PERSON_COUNT]
    ]
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.mp4") for index in range(len(walks))]
        paths = [path for seed, path in enumerate(paths) if write_walk(walks[seed][1], path, seed)]
        rows = list_rows(streamface.analyze(*paths, include=["people"]))
    last_ids = {int(row.source): row.person_id for row in rows if row.is_largest_face}
    pairs = [(name, last_ids.get(index)) for index, (name, _) in enumerate(walks)]
    same_count = sum(count == 2 for pair, count in Counter(pairs).items() if pair[1] is not None)
    print(
        f"{len(walks)} walks: {sum(person_id is None for _, person_id in pairs)} without an id; "
        f"{same_count} of {DOOR_PERSON_COUNT} people have the same id twice; "
        f"{score_ids(pairs)[1]} ids mix people"
    )


def degrade_photo(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Reduce a FairFace photo to a face of about 35 to 80 px, then blur and compress it."""
    side_px = int(rng.uniform(50, 115))
    downscaled_photo = cv2.resize(photo, (side_px, side_px), interpolation=cv2.INTER_AREA)
    downscaled_photo = cv2.GaussianBlur(downscaled_photo, (7, 7), rng.uniform(0.3, 1.2))
    jpeg = cv2.imencode(
        ".jpg", downscaled_photo, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 80))]
    )[1]
    decoded_photo = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    assert decoded_photo is not None
    return decoded_photo


def embed_photos(photos: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings and qualities of the photos' largest usable faces."""
    faces = []
    stage_names = ("detect", "track", "pose", "normalize", "recognize", "people")
    with closing(SynchronousRunner(*stage_names)) as runner:
        for photo in photos:
            padded_photo = cv2.copyMakeBorder(photo, *[len(photo) // 4] * 4, cv2.BORDER_REPLICATE)
            frame = runner.process_still(ImageBuffer.from_array(padded_photo))
            face = max(frame.faces, key=lambda face: face.box[2], default=None)
            if face and face.embedding is not None and face.embedding_quality > 0:
                faces.append(face)
    return (
        np.array([face.embedding for face in faces]),
        np.array([face.embedding_quality for face in faces]),
    )


def measure_false_merges(embeddings: np.ndarray, qualities: np.ndarray) -> Iterator[list[object]]:
    """Compare each photo with groups of other photos, which stand for the known people."""
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -1)
    pair_qualities = np.minimum.outer(qualities, qualities)
    photo_count = len(embeddings)
    for person_count in [count for count in PERSON_COUNTS if count < photo_count]:
        groups = np.arange(photo_count // person_count * person_count).reshape(-1, person_count)
        thresholds = get_match_threshold(person_count, pair_qualities)
        margins = (similarities - thresholds)[:, groups].max(axis=2)
        required_threshold = np.quantile(similarities[:, groups].max(axis=2), 1 - FALSE_MERGE_RATE)
        rate = np.mean(margins >= 0)
        yield [person_count, f"{required_threshold:.3f}", f"{thresholds.mean():.3f}", f"{rate:.2%}"]


def calibrate_thresholds(directory: Path) -> None:
    paths = sorted(directory.glob("*.jpg"))[:CALIBRATION_PHOTO_COUNT]
    rng = np.random.default_rng(0)
    for title, photos in {
        "Original photos": (read_photo(path).bgr() for path in paths),
        "Small, blurred photos": (degrade_photo(read_photo(path).bgr(), rng) for path in paths),
    }.items():
        embeddings, qualities = embed_photos(photos)
        print_table(
            f"{title}: {len(embeddings)} faces, mean quality {qualities.mean():.2f}",
            ["Known people", f"Reached by {FALSE_MERGE_RATE:.1%}", "Mean threshold", "Merged"],
            measure_false_merges(embeddings, qualities),
        )


def main() -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    match sys.argv[1:]:
        case [] | ["clips"]:
            evaluate_clips()
        case ["door"]:
            evaluate_door()
        case ["calibrate", directory]:
            calibrate_thresholds(Path(directory))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
