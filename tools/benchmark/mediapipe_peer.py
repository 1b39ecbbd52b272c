"""Runs MediaPipe Face Mesh 0.10.21 in a separate environment (later wheels include no models).

Set MEDIAPIPE_PYTHON to an interpreter that has `mediapipe==0.10.21` and `av`. That interpreter
runs this file as a script: mediapipe_peer.py MAX_FACES OUT.npy|- VIDEO|IMAGE...
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

# The index of the mesh vertex nearest to each of the 68 iBUG points.
MESH_POINTS = [
    127, 234, 132, 58, 172, 136, 149, 148, 152, 377, 378, 365, 397, 288, 361, 454, 356,
    70, 63, 105, 66, 107, 336, 296, 334, 293, 300, 168, 197, 5, 4, 98, 97, 2, 326, 327,
    33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380,
    61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181, 78, 82, 13, 312, 308, 317, 14, 87,
]  # fmt: skip


def is_available() -> bool:
    return "MEDIAPIPE_PYTHON" in os.environ


def build_command(
    paths: list[str | Path], max_faces: int, output_path: str | Path = "-"
) -> list[str]:
    """Return the command line. With `output_path` "-", the landmarks are computed and discarded."""
    arguments = [__file__, max_faces, output_path, *paths]
    return [os.environ["MEDIAPIPE_PYTHON"], *map(str, arguments)]


def compute_meshes(paths: list[str | Path], max_faces: int = 1) -> np.ndarray:
    """Return pixel coordinates of shape (frames, max_faces, 468, 3), NaN for a missing face.

    Multiple `paths` are treated as independent images.
    """
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "meshes.npy")
        subprocess.run(
            build_command(paths, max_faces, output_path), check=True, capture_output=True
        )
        return np.load(output_path)


def _read_rgb_frames(paths: list[str]) -> Iterator[np.ndarray]:
    import av

    for path in paths:
        with av.open(path) as container:
            container.streams.video[0].thread_type = "AUTO"
            for frame in container.decode(video=0):
                yield frame.to_ndarray(format="rgb24")


def _run_face_mesh(max_faces: int, output_path: str, paths: list[str]) -> None:
    import mediapipe

    face_mesh = mediapipe.solutions.face_mesh.FaceMesh(len(paths) > 1, max_faces)
    meshes = []
    for rgb in _read_rgb_frames(paths):
        faces = face_mesh.process(rgb).multi_face_landmarks or []
        if output_path != "-":
            height, width = rgb.shape[:2]
            meshes.append(np.full((max_faces, 468, 3), np.nan, np.float32))
            for points, face in zip(meshes[-1], faces, strict=False):
                points[:] = [
                    (point.x * width - 0.5, point.y * height - 0.5, point.z * width)
                    for point in face.landmark
                ]
    if output_path != "-":
        np.save(output_path, meshes)


if __name__ == "__main__":
    _run_face_mesh(int(sys.argv[1]), sys.argv[2], sys.argv[3:])
