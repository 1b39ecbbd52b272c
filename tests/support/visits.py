"""Writes people and visits into a visit log."""

import time

import numpy as np

from streamface.people.person import Person
from streamface.people.visit_log import VisitUpdate
from streamface.recognition.gallery import serialize_view


def make_person(seed, name=None, person_id=0):
    return Person(person_id, name, np.random.default_rng(seed).random(128, np.float32), 2.0, 0.5)


def add_visit(visit_log, person_id, view=None, start_wall=None, source="door", duration_s=60.0):
    start_wall = start_wall or time.time() - duration_s
    snapshot = view and (1.0, serialize_view(view, lossless=False))
    update = VisitUpdate(start_wall + duration_s, duration_s, snapshot)
    return visit_log.add_visit(person_id, source, start_wall, 0.0, update)
