"""Compares a run's tracks on the demo clip with the ground truth."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamface.demo import GROUND_TRUTH_PATH


def describe_tracks(events_path: Path) -> Iterator[str]:
    """Yield two summary lines per track in the JSON Lines file `events_path`."""
    with np.load(GROUND_TRUTH_PATH) as ground_truth:
        true_angles, true_centers = ground_truth["angles"], ground_truth["landmarks"].mean(axis=2)
    observations_by_track = defaultdict(list)
    for event in map(json.loads, events_path.read_bytes().splitlines()):
        for face in event.get("faces", ()):
            observations_by_track[face["track"]].append((event["frame"], face))
    for track_id, observations in observations_by_track.items():
        frame_indices, faces = (
            [frame_index for frame_index, _ in observations],
            [face for _, face in observations],
        )
        centers = np.mean([face["landmarks"] for face in faces], axis=1)
        head_index = (
            np.abs(true_centers[frame_indices] - centers[:, None]).sum(axis=(0, 2)).argmin()
        )
        angles = np.array([(face["yaw"], face["pitch"], face["roll"]) for face in faces])
        error_deg = np.abs(angles - true_angles[frame_indices, head_index]).mean()
        identifications = [
            (frame_index, face["name"]) for frame_index, face in observations if face["name"]
        ]
        identity = "unknown"
        if identifications:
            frame_index, name = identifications[0]
            identity = f"{name}, identified from frame {frame_index}"
        yield f"Track {track_id}, the {('left', 'right')[head_index]} head: {identity}."
        yaw_range = f"{angles[:, 0].min():+.0f} to {angles[:, 0].max():+.0f}"
        yield (
            f"  Tracked in {len(frame_indices)} of {len(true_angles)} frames. "
            f"Yaw {yaw_range} degrees; mean angle error {error_deg:.1f} degrees."
        )
