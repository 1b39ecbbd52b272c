import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamface.frame import SourceStatus
from streamface.graph.stage import Context
from tests.support.people import PeopleDriver, make_embedding, make_face

ADA, BEN = 1, 2


@pytest.fixture
def driver():
    return PeopleDriver()


def make_identity_event(track, name):
    return "identity", {"track": track, "name": name, "similarity": 0.7, "matcher": "sface"}


def test_person_keeps_one_id_across_tracks_and_sources(driver):
    ids = [driver.process_track(track, seed) for track, seed in enumerate([ADA, BEN, ADA, BEN])]
    assert ids == [1, 2, 1, 2]
    assert driver.process_track(0, BEN, source="yard") == 2
    assert driver.identities == [
        (0, None, 1),
        (1, None, 2),
        (2, None, 1),
        (3, None, 2),
        (0, None, 2),
    ]


def test_person_is_null_until_the_views_are_sufficient(driver):
    assert driver.process_track(0) is None
    assert driver.process_track(0, ADA, embedding_quality=0.0) is None
    assert driver.process_track(0, ADA, frame_count=1) is None
    assert driver.process_track(0, ADA, frame_count=1) == 1
    assert driver.process_track(0) == 1


@pytest.mark.parametrize(
    ("similarity", "quality", "expected_id"),
    [(0.7, 1.0, 1), (0.52, 1.0, 1), (0.52, 0.3, 2), (0.4, 1.0, 2)],
)
def test_match_threshold_is_higher_for_low_quality_views(driver, similarity, quality, expected_id):
    driver.process_track(0, ADA)
    embedding = make_embedding(ADA, BEN, similarity)
    fields = {"embedding": embedding, "embedding_quality": quality}
    assert driver.process_track(1, frame_count=7, **fields) == expected_id


def test_ambiguous_poor_views_wait_for_a_better_one(driver):
    driver.process_track(0, ADA)
    poor_embedding = make_embedding(ADA, BEN, 0.5)
    assert driver.process_track(1, embedding=poor_embedding, embedding_quality=0.3) is None
    assert driver.process_track(1, ADA, frame_count=1) == 1


def test_cut_within_a_track_withholds_the_id_and_then_changes_it(driver):
    driver.process_track(0, ADA)
    assert driver.process_faces(make_face(0, appearance_changed=True)) == [None]
    assert driver.process_track(0, BEN) == 2
    assert driver.identities == [(0, None, 1), (0, None, 2)]


def test_mismatching_view_changes_the_id_without_a_cut(driver):
    driver.process_track(0, ADA)
    assert driver.process_track(0, BEN, frame_count=1) is None
    assert driver.process_track(0, BEN) == 2
    assert driver.process_track(1, ADA) == 1


def test_confirmed_id_after_an_occlusion_emits_no_event(driver):
    driver.process_track(0, ADA)
    driver.process_faces()
    assert driver.process_track(0) is None
    assert driver.process_track(0, ADA, frame_count=1) == 1
    assert driver.identities == [(0, None, 1)]


@pytest.mark.parametrize(("file", "expected_ids"), [(None, [1, 2]), ("collage.jpg", [1, 1])])
def test_identical_faces_share_an_id_only_in_a_still(driver, file, expected_ids):
    for _ in range(2):
        ids = driver.process_faces(make_face(0, ADA), make_face(1, ADA), file=file)
    assert ids == expected_ids


def test_track_never_gets_the_id_of_a_face_from_its_undecided_frames(driver):
    driver.process_track(0, ADA)
    driver.process_faces(make_face(0), make_face(1))
    driver.process_faces(make_face(1), ended_tracks=[0])
    driver.process_faces()
    assert driver.process_track(1, ADA) == 2


def test_undecided_tracks_of_one_frame_stay_distinct_after_interruptions(driver):
    driver.process_faces(make_face(0), make_face(1))
    driver.process_faces()
    assert [driver.process_track(track, ADA) for track in (0, 1)] == [1, 2]


def test_person_can_be_in_two_sources_at_once(driver):
    for _ in range(2):
        ids = [driver.process_faces(make_face(0, ADA), source=source) for source in "ab"]
    assert ids == [[1], [1]]


def test_person_waits_for_the_name_and_shares_its_identity_event(driver):
    assert driver.process_track(0, ADA, is_name_pending=True) is None
    driver.process_faces(make_face(0, ADA, name="Ada"), emitted=[make_identity_event(0, "Ada")])
    assert driver.identities == [(0, "Ada", 1)]


def test_name_determines_the_id_regardless_of_similarity(driver):
    assert driver.process_track(0, ADA, name="Ada") == 1
    assert driver.process_track(1, BEN, name="Ada") == 1
    assert driver.process_track(2, ADA, name="Ada's twin") == 2


def test_stranger_keeps_the_id_after_enrolment(driver):
    driver.process_track(0, ADA)
    driver.process_faces(make_face(0, name="Ada"), emitted=[make_identity_event(0, "Ada")])
    assert driver.identities == [(0, None, 1), (0, "Ada", 1)]
    assert driver.process_track(1, BEN, name="Ada") == 1


def test_stranger_changes_to_the_existing_id_of_a_late_name(driver):
    driver.process_track(0, ADA, name="Ada")
    assert driver.process_track(1, BEN) == 2
    assert driver.process_track(1, name="Ada", frame_count=1) == 1


def test_track_whose_name_changes_gets_another_id(driver):
    driver.process_track(0, ADA, name="Ada")
    assert driver.process_track(0, ADA, name="Ada's twin") == 2


def test_restarted_worker_uses_new_ids():
    assert PeopleDriver(Context(restarts=2)).process_track(0, ADA) == 2 * 10**9 + 1


def test_people_are_remembered_across_a_reconnect(driver):
    driver.process_track(0, ADA)
    driver.stage.stream_changed(SourceStatus("door", "offline"))
    assert driver.process_track(1, ADA) == 1


def test_memory_does_not_grow_with_the_number_of_tracks(driver):
    def measure_growth(tracks):
        start_bytes = tracemalloc.get_traced_memory()[0]
        for track in tracks:
            driver.process_faces(make_face(track, ADA), make_face(track + 1), ended_tracks=[track])
            driver.identities.clear()
        return tracemalloc.get_traced_memory()[0] - start_bytes

    driver.process_track(0, ADA)
    tracemalloc.start()
    try:
        measure_growth(range(100))
        assert measure_growth(range(100, 1100)) < 20_000
    finally:
        tracemalloc.stop()


FACE_FIELDS = st.fixed_dictionaries(
    {
        "seed": st.sampled_from([None, ADA, ADA, BEN]),
        "name": st.sampled_from([None, None, None, "Ada"]),
        "appearance_changed": st.sampled_from([False] * 5 + [True]),
        "is_name_pending": st.sampled_from([False] * 5 + [True]),
    }
)


@given(st.lists(st.dictionaries(st.integers(0, 2), FACE_FIELDS), min_size=8, max_size=16))
def test_no_video_frame_has_one_id_twice(frames):
    driver = PeopleDriver()
    for fields_by_track in frames:
        faces = [make_face(track, **fields) for track, fields in fields_by_track.items()]
        ids = [person_id for person_id in driver.process_faces(*faces) if person_id is not None]
        assert len(ids) == len(set(ids))
