"""List the images that MediaPipe labels: python -m tools.train.mesh_inputs DATA WORK.

Writes WORK/portraits.txt, and WORK/renders.txt with the renders that calibrate its labels.
"""

import sys
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np

from tools.render.portraits import render_random_portrait
from tools.train.crops import list_portraits

_PORTRAIT_COUNT, _RENDER_COUNT = 20_000, 900
_FIRST_SEED = 10**7


def main(data_directory: Path, work_directory: Path) -> None:
    paths = list_portraits(data_directory)[:_PORTRAIT_COUNT]
    (work_directory / "portraits.txt").write_text("\n".join(map(str, paths)))
    directory = work_directory / "calibration"
    directory.mkdir(exist_ok=True)
    renders = (
        render_random_portrait(work_directory, seed, 224, 0.8) for seed in count(_FIRST_SEED)
    )
    renders = list(islice((r for r in renders if r.rotation[2, 2] > 0.62), _RENDER_COUNT))
    paths = [directory / f"{index}.png" for index in range(len(renders))]
    for path, render in zip(paths, renders, strict=True):
        cv2.imwrite(str(path), np.uint8(128 + (render.gray - 128.0) * render.alpha / 255))
    (work_directory / "renders.txt").write_text("\n".join(map(str, paths)))
    np.savez(
        directory / "labels.npz",
        points=[render.points for render in renders],
        rotations=[render.rotation for render in renders],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
