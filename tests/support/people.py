"""Synthetic embeddings with controlled similarities, and a driver for the `people` stage."""

import numpy as np

from streamface.frame import Face, Frame
from streamface.graph.stage import Context
from streamface.stages.people import PeopleStage


def make_embedding(seed, other_seed=None, similarity=1.0):
    """A unit vector for `seed`, or one that has exactly `similarity` to it."""
    vector = np.random.default_rng(seed).normal(size=128).astype(np.float32)
    vector /= np.linalg.norm(vector)
    if other_seed is None:
        return vector
    orthogonal = make_embedding(other_seed)
    orthogonal -= (orthogonal @ vector) * vector
    orthogonal /= np.linalg.norm(orthogonal)
    return similarity * vector + (1 - similarity**2) ** 0.5 * orthogonal


def make_face(track, seed=None, **fields):
    """A face with the embedding of `seed`, if that is given."""
    if seed is not None:
        fields["embedding"] = make_embedding(seed)
    return Face((0, 0, 100, 100), track=track, **fields)


class PeopleDriver:
    def __init__(self, context=None, **options):
        self.stage = PeopleStage(context or Context(), **options)
        self.stage.open()
        self.identities = []
        """The track, name and person of each `identity` event so far."""

    def process_faces(self, *faces, source="door", **frame_fields):
        """Process one frame, and return its faces' person ids."""
        frame = Frame(source, faces=list(faces), **frame_fields)
        self.stage.process(frame)
        self.identities += [
            (fields["track"], fields["name"], fields["person"]) for _, fields in frame.emitted
        ]
        return [face.person for face in faces]

    def process_track(self, track, seed=None, frame_count=5, source="door", **fields):
        """Process several frames of one face, and return its last person id."""
        for _ in range(frame_count):
            (person_id,) = self.process_faces(make_face(track, seed, **fields), source=source)
        return person_id
