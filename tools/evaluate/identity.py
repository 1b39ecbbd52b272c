"""Identification accuracy: python -m tools.evaluate.identity [lfw|clips|blurred|fairface]."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np

from streamface.enrolment.people import Enrolment
from streamface.enrolment.view_extraction import extract_clip_views
from streamface.frame import Face
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.imaging.image_buffer import ImageBuffer
from streamface.media.files import read_clip
from streamface.media.photos import read_photo
from streamface.models.downloads import DIRECTORY_VARIABLE
from streamface.recognition.crop_sampler import CropSampler
from streamface.recognition.gallery_index import GalleryIndex
from streamface.recognition.matcher_registry import load_matcher
from streamface.recognition.quality import find_quality_issue
from streamface.recognition.recognizer import Recognizer
from streamface.recognition.sface import SFaceMatcher
from tools.evaluate.lfw import find_central_face, list_people
from tools.shared import DATA, MODELS
from tools.train.identities import degrade_crop, extract_usable_view, simulate_low_quality_camera

MATCHERS = ("sface", "jets")
GALLERY_SIZE = 200
FAIRFACE_PHOTO_COUNT = 2000
MAX_CLIP_S = 12.0
# Each clip shows one person. The first clip of each pair is enrolled; every clip is a probe.
SAME_PERSON = {"openface_default": "openface_change_lighting", "grid_a1": "grid_a2"}
SINGLE_PERSON_CLIPS = [
    "grid_b",
    "mil_david",
    "mil_faceocc2",
    "fgnet_talking_face",
    "nvidia_webcam_720p",
]
SINGLE_PERSON_CLIPS += ["derf_foreman", "derf_carphone", "pexels_hand_over_face", *SAME_PERSON]

TrackedFrames = list[tuple[float, list[Face]]]


def read_probe(path: Path) -> list[Face]:
    """An LFW photo's labelled face, as the `recognize` stage receives it; empty if undetected."""
    image = read_photo(path)
    if (face := find_central_face(image)) is None:
        return []
    CropSampler().sample_crops([face], image, 0.0)
    return [face]


def evaluate_lfw(directory: Path) -> None:
    """Enrol the people with three photos from their first two, and others up to `GALLERY_SIZE`.

    The probes are those third photos, and the photos of everyone who is not enrolled.
    """
    people = list_people()
    enrolment_photos = {name: photos[:2] for name, photos in people.items() if len(photos) >= 3}
    genuine_names = list(enrolment_photos)
    other_names = [name for name in people if name not in enrolment_photos]
    filler_count = GALLERY_SIZE - len(genuine_names)
    enrolment_photos |= {name: people[name] for name in other_names[:filler_count]}
    probe_names = genuine_names + other_names[filler_count:]
    probes = {name: read_probe(people[name][-1]) for name in probe_names}
    for matcher in MATCHERS:
        with Enrolment(directory / f"lfw-{matcher}.db", matcher, download=False) as enrolment:
            skipped_count = sum(
                len(enrolment.add_files(*person).skipped) for person in enrolment_photos.items()
            )
        counts = Counter[str]()
        for name, faces in probes.items():
            recognizer = Recognizer(directory / f"lfw-{matcher}.db")
            for decision in recognizer.identify_faces(faces, 0.0, is_still=True):
                if decision.name == name:
                    counts["correct"] += 1
                elif decision.name:
                    counts["wrong"] += 1
                    print(f"  {name} was named {decision.name}, at {decision.similarity:.2f}")
        print(
            f"LFW, {matcher}: correct names {counts['correct'] / len(genuine_names):.1%} of "
            f"{len(genuine_names)} people; {counts['wrong']} wrong names in {len(probes)} probes; "
            f"{skipped_count} photos skipped by enroll"
        )


def report_impostors(title: str, crops: list[np.ndarray], gallery_size: int) -> None:
    """Each crop is one person's. Every block of `gallery_size` is probed with all other crops."""
    matcher = SFaceMatcher()
    embeddings = [matcher.embed_crop(crop) for crop in crops]
    similarities = []
    probe_count = 0
    for start in range(0, len(crops) - gallery_size + 1, gallery_size):
        gallery_index = GalleryIndex(matcher)
        for index in range(start, start + gallery_size):
            gallery_index.add_embeddings(str(index), embeddings[index])
        for probe in embeddings[:start] + embeddings[start + gallery_size :]:
            match = gallery_index.find_matches(probe)
            probe_count += 1
            if match.similarity and match.similarity >= gallery_index.get_threshold(match):
                similarities.append(round(match.similarity, 2))
    print(
        f"{title}, {gallery_size} enrolled: {len(similarities)} of {probe_count} strangers "
        f"({len(similarities) / probe_count:.2%}) reach the threshold, at {sorted(similarities)}"
    )


def evaluate_blurred_strangers(directory: Path) -> None:
    rng = np.random.default_rng(0)
    faces = [face for photos in list_people().values() for face in read_probe(photos[-1])]
    crops = [face.crop for face in faces if face.crop is not None and not find_quality_issue(face)]
    blurred_crops = [degrade_crop(crop, rng.uniform(32, 48), rng) for crop in crops]
    report_impostors("LFW, all small and blurred", blurred_crops, GALLERY_SIZE)
    degraded_crops = [simulate_low_quality_camera(crop, rng) for crop in crops]
    report_impostors("LFW, all badly lit, noisy and blurred", degraded_crops, GALLERY_SIZE)


def evaluate_fairface_strangers(directory: Path) -> None:
    """Needs FairFace's validation photos in the directory that FAIRFACE_VALIDATION names."""
    paths = sorted(Path(os.environ["FAIRFACE_VALIDATION"]).glob("*.jpg"))[:FAIRFACE_PHOTO_COUNT]
    crops = [view.crop for path in paths if (view := extract_usable_view(read_photo(path).bgr()))]
    report_impostors("FairFace", crops, 1000)


def read_clip_range(
    path: Path, start_s: float, end_s: float
) -> Iterator[tuple[float, ImageBuffer]]:
    frames = takewhile(lambda frame: frame[0] < end_s, read_clip(path))
    return ((t - start_s, image) for t, image in frames if t >= start_s)


def track_clip(path: Path, start_s: float = 0.0) -> TrackedFrames:
    """Return a clip's timestamps and faces, as the `recognize` stage receives them."""
    runner = SynchronousRunner("detect", "track", "pose", "normalize")
    frames = read_clip_range(path, start_s, MAX_CLIP_S)
    return [(t, runner.process_image(image, t).faces) for t, image in frames]


def recognize_names(frames: TrackedFrames, gallery_path: Path) -> list[tuple[float, str | None]]:
    """Return the timestamp and name of each identity decision."""
    recognizer = Recognizer(gallery_path)
    return [
        (t, decision.name)
        for t, faces in frames
        for decision in recognizer.identify_faces(faces, t)
    ]


def evaluate_clips(directory: Path) -> None:
    """Enrol from each clip's first half; run on its second half, and on all the other clips."""
    videos = [path for path in (DATA / "video").iterdir() if path.suffix not in (".md", ".csv")]
    tracked_clips = {path.stem: track_clip(path) for path in sorted(videos)}
    for path in sorted(path for path in videos if path.stem in SINGLE_PERSON_CLIPS):
        midpoint_s = tracked_clips[path.stem][-1][0] / 2
        second_half = track_clip(path, midpoint_s)
        views = extract_clip_views(read_clip_range(path, 0, midpoint_s), load_matcher("jets"))
        for matcher in MATCHERS:
            for gallery_path in (
                directory / f"clips-{matcher}.db",
                directory / f"{path.stem}-{matcher}.db",
            ):
                with Enrolment(gallery_path, matcher, download=False) as enrolment:
                    enrolment.add(path.stem, views)
            events = recognize_names(second_half, gallery_path)
            descriptions = [f"{t:.1f} s {'named' if name else 'unknown'}" for t, name in events]
            print(f"{matcher}, {path.stem}, second half: {', '.join(descriptions)}")
    for matcher in MATCHERS:
        for stem, frames in tracked_clips.items():
            for t, name in recognize_names(frames, directory / f"clips-{matcher}.db"):
                if name not in (None, stem):
                    outcome = "correct" if SAME_PERSON.get(name) == stem else "WRONG"
                    print(f"{matcher}, {stem}: {name} at {t:.1f} s, {outcome}")


def main() -> None:
    os.environ.setdefault(DIRECTORY_VARIABLE, str(MODELS))
    evaluations = {
        "lfw": evaluate_lfw,
        "clips": evaluate_clips,
        "blurred": evaluate_blurred_strangers,
        "fairface": evaluate_fairface_strangers,
    }
    with tempfile.TemporaryDirectory() as directory:
        for dataset in sys.argv[1:] or ["lfw", "clips", "blurred"]:
            evaluations[dataset](Path(directory))


if __name__ == "__main__":
    main()
