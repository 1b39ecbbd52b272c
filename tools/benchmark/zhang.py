"""Time the `aam` and `coarse_pose` stages, per face: python -m tools.benchmark.zhang."""

import os

from streamface.system.resources import SINGLE_THREAD_ENVIRONMENT


def main() -> None:
    # The libraries read their thread limits as they are imported.
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    import timeit
    from functools import partial

    import numpy as np

    from streamface.appearance.combined import Settings
    from streamface.appearance.training import train_aam
    from streamface.cli.training_data import list_annotated_images, read_examples
    from streamface.detection.verification import find_faces
    from streamface.media.photos import read_photo
    from streamface.sparse.views import ViewModel
    from tools.shared import DATA

    pairs = list_annotated_images(DATA / "imm")
    examples, gray = read_examples(pairs[:90]), read_photo(pairs[90][0]).gray
    face, view_model = find_faces(gray)[0], ViewModel.load()
    functions = {}
    for name in ("pca", "ppca", "kspca"):
        model = train_aam(examples, Settings(name), np.random.default_rng(0))
        functions[f"aam, {name}"] = partial(model.fit, gray, face.landmarks)
    for method in ("asrc", "dlsr"):
        functions[f"coarse_pose, {method}"] = partial(view_model.classify, gray, [face.box], method)
    for name, function in functions.items():
        median_s = np.median(timeit.repeat(function, number=1, repeat=100))
        print(f"{name}: {1000 * median_s:.2f} ms per face of {max(face.box[2:]):.0f} px")


if __name__ == "__main__":
    main()
