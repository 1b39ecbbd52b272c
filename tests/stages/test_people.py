"""`--with people` in whole runs, with SFace and the demo clip's two heads."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import streamface
from streamface import demo
from streamface.enrolment.people import Enrolment
from streamface.errors import UsageError
from streamface.graph.planning.pipeline import load_pipeline
from streamface.graph.planning.plan import plan_pipeline
from streamface.media.sources import Source
from tests.support.batch import read_comparable_events, run_batch
from tests.support.recognition import detect_portrait_face, read_portrait
from tools.evaluate.people import write_video

SHOT_FRAME_COUNT = 15


@pytest.fixture(scope="module")
def interview_path(tmp_path_factory):
    """Four shots with hard cuts, which alternate between two people."""
    path = tmp_path_factory.mktemp("people") / "interview.mp4"
    shots = [(0, 0), (1, 0), (0, 20), (1, 20)]
    write_video(path, (read_portrait(*shot) for shot in shots for _ in range(SHOT_FRAME_COUNT)))
    return path


def list_shot_people(events):
    """The name and person id in the last frame of each shot."""
    poses = [event for event in events if event.type == "pose"]
    last_poses = poses[SHOT_FRAME_COUNT - 1 :: SHOT_FRAME_COUNT]
    return [(face.name, face.person) for pose in last_poses for face in pose.faces]


def plan_files(*arguments, **keywords):
    sources = [Source(name, f"{name}.mp4", "video") for name in "ab"]
    return plan_pipeline(load_pipeline(*arguments, **keywords), sources)


def test_default_plan_has_no_recognition_stages():
    assert not {"normalize", "recognize", "people"} & {step.name for step in plan_files().steps}


def test_include_adds_embeddings_but_not_names_to_any_pipeline(tmp_path):
    (tmp_path / "p.toml").write_text("[stages]\ncapture = {}\ndetect = {}\ntrack = {}")
    for name in ("default", tmp_path / "p.toml"):
        plan = plan_files(name, include=["people"])
        assert plan.provided & {"names", "embeddings", "people"} == {"embeddings", "people"}


def test_unknown_feature_is_rejected_with_the_valid_values():
    with pytest.raises(UsageError, match=r"no optional feature 'age'.*accept: people"):
        streamface.analyze(demo.CLIP_PATH, include=["people", "age"])


def test_files_are_not_interleaved_by_replicas():
    options = {"workers.faces.replicas": 2}
    for include, expected_count in (([], 2), (["people"], 1)):
        plan = plan_files("default", options, include=include)
        assert max(map(plan.get_replica_count, range(len(plan.segments)))) == expected_count


def test_interview_has_two_ids_across_cuts_and_sources(shared_models, interview_path):
    sources = [f"{name}={interview_path}" for name in "ab"]
    events = streamface.analyze(*sources, include=["people"], pipeline="single")
    assert list_shot_people(events) == [(None, 1), (None, 2)] * 4


def test_small_blurred_face_gets_an_id_within_three_seconds(shared_models, tmp_path):
    portrait = read_portrait(0)
    scale = 40 / max(detect_portrait_face(0).box[2:])
    small_portrait = cv2.resize(portrait, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = np.zeros((240, 320, 3), np.uint8)
    height, width = small_portrait.shape[:2]
    image[:height, :width] = cv2.GaussianBlur(small_portrait, (0, 0), 1.2)
    write_video(tmp_path / "far.mp4", [image] * 90)
    events = streamface.analyze(tmp_path / "far.mp4", include=["people"], pipeline="single")
    assert [event.person for event in events if event.type == "identity"] == [1]


def test_enrolled_person_is_never_announced_as_a_stranger(shared_models, interview_path, tmp_path):
    Image.fromarray(read_portrait(1, 40)[..., ::-1]).save(tmp_path / "ben.png")
    with Enrolment(tmp_path / "people.db") as enrolment:
        enrolment.add_files("Ben", [tmp_path / "ben.png"])
    events = list(
        streamface.analyze(
            interview_path, gallery=tmp_path / "people.db", include=["people"], pipeline="single"
        )
    )
    assert list_shot_people(events) == [(None, 1), ("Ben", 2)] * 2
    assert {event.name for event in events if event.type == "identity" and event.person == 2} == {
        "Ben"
    }


@pytest.mark.system
def test_events_do_not_depend_on_placement(shared_models, interview_path):
    def list_decisions(pipeline):
        sources = [f"a={interview_path}", f"b={interview_path}"]
        events = streamface.analyze(*sources, include=["people"], pipeline=pipeline)
        return [
            (event.source, event.frame, event.track, event.person)
            for event in events
            if event.type == "identity"
        ]

    assert list_decisions("per-stage") == list_decisions("single") != []


@pytest.mark.system
def test_batch_ids_do_not_collide_after_a_file_is_added(shared_models, interview_path, tmp_path):
    for names in ("bc", "a"):
        for name in names:
            shutil.copy(interview_path, tmp_path / f"{name}.mp4")
        result = run_batch(tmp_path / "*.mp4", "--with", "people", "-o", tmp_path / "out", "-j", 1)
        assert result.returncode == 0, result.stderr
    ids = [
        {event.get("person") for event in read_comparable_events(path)} - {None}
        for path in sorted(tmp_path.glob("out/*.jsonl"))
    ]
    assert ids == [{2_000_001, 2_000_002}, {1, 2}, {1_000_001, 1_000_002}]
