import numpy as np
import pytest

from streamface.frame import Face
from streamface.recognition.gallery_index import GalleryIndex
from streamface.recognition.identification import TrackIdentifier
from tests.support.recognition import CosineMatcher

EMBEDDINGS = dict(zip(["ann", "bob", "cy"], np.eye(8, dtype=np.float16), strict=False))
ANN, BOB, UNKNOWN = {"ann": 0.8}, {"bob": 0.8}, {}


def make_gallery_index(people):
    gallery_index = GalleryIndex(CosineMatcher())
    for name, embedding in people.items():
        gallery_index.add_embeddings(name, embedding)
    return gallery_index


class IdentifierHarness:
    """Simulates frames 0.1 s apart. A view maps names to similarities; None is an absent track."""

    def __init__(self):
        self.identifier, self.t, self.match_count, self.events = (
            TrackIdentifier(make_gallery_index(EMBEDDINGS)),
            0.0,
            0,
            [],
        )

    def process_frame(self, *views, quality=1.0, is_still=False):
        self.t += 0.1
        identifier, faces = self.identifier, []
        identifier.observe_tracks(
            [track_id for track_id, view in enumerate(views) if view is not None], self.t
        )
        for track_id, view in enumerate(views):
            if view is None:
                continue
            faces.append(Face((0, 0, 99, 99), track=track_id))
            if identifier.needs_match(track_id, quality, self.t):
                self.match_count += 1
                embedding = sum(
                    (EMBEDDINGS[name] * similarity for name, similarity in view.items()),
                    np.zeros(8, np.float32),
                )
                match = identifier.gallery_index.find_matches(
                    embedding, required_name=identifier.get_name(track_id)
                )
                identifier.record_match(track_id, match, quality, is_only_view=is_still)
        self.events += [
            (decision.track, decision.name) for decision in identifier.assign_names(faces, is_still)
        ]
        return [face.name for face in faces]

    def process_frames(self, frame_count, *views, **options):
        return [self.process_frame(*views, **options) for _ in range(frame_count)]


@pytest.fixture
def harness():
    return IdentifierHarness()


def test_identifier_names_confident_match_on_same_frame(harness):
    assert harness.process_frame(ANN) == ["ann"]
    assert harness.events == [(0, "ann")]


def test_identifier_requires_two_votes_near_threshold(harness):
    assert harness.process_frames(2, {"ann": 0.56}) == [[None], ["ann"]]


def test_identifier_ignores_isolated_votes(harness):
    for _ in range(20):
        harness.process_frame({"ann": 0.56})
        harness.process_frames(90, {"ann": 0.4})
    assert harness.events == [(0, None)]


def test_identifier_rejects_match_within_margin_of_second_person(harness):
    harness.process_frames(20, {"ann": 0.7, "bob": 0.65})
    assert harness.events == [(0, None)]


@pytest.mark.parametrize(("view", "name"), [({"ann": 0.53}, "ann"), ({"ann": 0.5}, None)])
def test_identifier_decides_still_from_single_view(harness, view, name):
    assert harness.process_frame(view, is_still=True) == [name]
    assert harness.events == [(0, name)]


def test_identifier_names_every_copy_of_a_person_in_a_still(harness):
    assert harness.process_frame(ANN, {"ann": 0.6}, is_still=True) == ["ann", "ann"]
    assert harness.events == [(0, "ann"), (1, "ann")]


def test_identifier_stays_undecided_while_a_resident_approaches(harness):
    for quality in np.linspace(0.3, 0.9, 25):
        harness.process_frame({"ann": 0.1 + 0.6 * quality}, quality=quality)
    assert harness.events == [(0, "ann")]


def test_identifier_announces_an_approaching_stranger(harness):
    for quality in np.linspace(0.3, 0.7, 15):
        harness.process_frame({"ann": 0.2}, quality=quality)
    assert harness.events == [(0, None)]


def test_identifier_decides_a_track_whose_quality_stops_improving(harness):
    harness.process_frames(19, {"ann": 0.4}, quality=0.35)
    assert harness.events == [] and harness.identifier.is_name_pending(0)
    harness.process_frames(3, {"ann": 0.4}, quality=0.35)
    assert harness.events == [(0, None)]
    assert harness.process_frame(ANN, quality=0.5) == ["ann"]


def test_identifier_never_changes_name_on_low_quality_views(harness):
    harness.process_frames(30, ANN, quality=0)
    assert harness.events == []
    harness.process_frame(ANN)
    assert set(map(tuple, harness.process_frames(200, BOB, quality=0))) == {("ann",)}


@pytest.mark.parametrize("view", [ANN, UNKNOWN])
def test_identifier_backs_off_verification_of_stable_track(harness, view):
    harness.process_frames(600, view)
    assert 8 <= harness.match_count <= 22
    assert len(harness.events) == 1


@pytest.mark.parametrize(
    ("view", "expected_name"), [({"ann": 0.3}, "ann"), (UNKNOWN, None), (BOB | {"ann": 0.6}, None)]
)
def test_identifier_withholds_but_keeps_name_after_single_mismatch(harness, view, expected_name):
    harness.process_frame(ANN)
    while harness.match_count == 1:
        names = harness.process_frame(view)
    assert names == [expected_name]
    assert harness.process_frames(100, ANN) == [["ann"]] * 100
    assert harness.events == [(0, "ann")]


@pytest.mark.parametrize(("view", "name"), [(BOB, "bob"), (UNKNOWN, None), ({"ann": 0.4}, None)])
def test_identifier_corrects_name_after_identity_switch(harness, view, name):
    harness.process_frames(300, ANN)
    harness.process_frames(45, view)
    assert harness.events == [(0, "ann"), (0, name)]


@pytest.mark.parametrize("quality", [1, 0])
@pytest.mark.parametrize("absent_frame_count", [1, 10])
def test_identifier_withholds_name_from_other_person_in_resumed_track(
    harness, quality, absent_frame_count
):
    harness.process_frames(5, ANN)
    harness.process_frames(absent_frame_count, None)
    assert ["ann"] not in harness.process_frames(20, UNKNOWN, quality=quality)


def test_identifier_accumulates_votes_at_one_frame_per_second(harness):
    for _ in range(3):
        harness.t += 0.9
        harness.process_frame({"ann": 0.56}, UNKNOWN)
    assert harness.events == [(0, "ann"), (1, None)]


def test_identifier_restores_name_of_resumed_track_without_event(harness):
    harness.process_frames(5, {"ann": 0.7})
    harness.process_frames(10, None)
    assert harness.process_frame({"ann": 0.5}, quality=0) == ["ann"]
    assert harness.events == [(0, "ann")]


def test_identifier_assigns_contested_name_only_to_more_similar_face(harness):
    assert harness.process_frame({"ann": 0.7}, {"ann": 0.9}) == [None, "ann"]
    assert ["ann"] not in harness.process_frames(100, {"ann": 0.7}, None)


def test_identifier_never_assigns_one_name_to_two_faces(harness):
    rng = np.random.default_rng(0)
    named_count = 0
    for _ in range(300):
        views = [{rng.choice(["ann", "bob"]): rng.random()} for _ in range(4)]
        views[rng.integers(4)] = None
        for names in harness.process_frames(rng.integers(1, 9), *views):
            names = [name for name in names if name]
            named_count += len(names)
            assert len(names) == len(set(names))
    assert named_count > 300


def test_identifier_applies_rename_removal_and_enrolment(harness):
    harness.process_frames(5, ANN, BOB, {"cy": 0.2})
    harness.events.clear()
    harness.identifier.replace_gallery_index(
        make_gallery_index({"anne": EMBEDDINGS["ann"], "dee": EMBEDDINGS["cy"] * 2})
    )
    assert harness.process_frame(ANN, BOB, {"cy": 0.9}) == ["anne", None, "dee"]
    assert harness.events == [(1, None), (0, "anne"), (2, "dee")]


def test_identification_threshold_increases_with_person_and_attempt_counts():
    get_threshold = CosineMatcher.thresholds.get_identification_threshold
    assert get_threshold(1) == 0.5
    assert get_threshold(10_000) == pytest.approx(0.66)
    assert (
        get_threshold(1, attempt_count=100)
        == get_threshold(1, attempt_count=10**6)
        == pytest.approx(0.54)
    )


def test_gallery_index_search_agrees_with_exhaustive_search():
    rng = np.random.default_rng(0)
    people = {str(index): rng.standard_normal((2, 8)).astype("f2") for index in range(300)}
    gallery_index = make_gallery_index(people)
    for probe in rng.standard_normal((20, 8), np.float32):
        expected_name = max(
            people, key=lambda name: gallery_index.matcher.compute_similarity(probe, people[name])
        )
        assert gallery_index.find_matches(probe).name == expected_name
