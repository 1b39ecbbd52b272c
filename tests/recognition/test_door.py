"""Real photos through the whole chain: at a simulated door, and in a collage."""

import pytest

import streamface
from streamface.enrolment.people import Enrolment
from tools.evaluate.door import collect_decisions, write_walk
from tools.evaluate.lfw import list_people

pytestmark = pytest.mark.system


def test_door_names_residents_without_first_announcing_a_stranger(tmp_path, shared_models):
    people = [(name, photos) for name, photos in list_people().items() if len(photos) >= 3][1:6]
    residents = dict(people[:3])
    with Enrolment(tmp_path / "people.db") as enrolment:
        for name, photos in residents.items():
            enrolment.add_files(name, photos[:2])
    for seed, (name, photos) in enumerate(people):
        assert write_walk(photos[2], tmp_path / "walk.mp4", seed)
        decisions = collect_decisions(tmp_path / "walk.mp4", tmp_path / "people.db")
        assert decisions == [name if name in residents else None]


def test_collage_announces_no_copy_as_a_stranger(tmp_path, shared_data, shared_models):
    with Enrolment(tmp_path / "people.db") as enrolment:
        enrolment.add_files("Ada", [shared_data / "reported/collage_enrol.jpg"])
    events = streamface.analyze(
        shared_data / "reported/collage.jpg", gallery=tmp_path / "people.db"
    )
    names = [event.name for event in events if event.type == "identity"]
    assert len(names) > 1 and set(names) == {"Ada"}
