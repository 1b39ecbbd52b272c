from contextlib import closing

import numpy as np
import pytest

from streamface.enrolment.people import Enrolment
from streamface.frame import Frame
from streamface.graph.runtime.synchronous_runner import SynchronousRunner
from streamface.graph.stage import Context
from streamface.illumination.model import MODEL_PATH
from streamface.imaging.image_buffer import ImageBuffer
from streamface.recognition.view import extract_view
from streamface.stages.normalize import NormalizeStage
from tests.support.recognition import detect_portrait_face, read_portrait


def create_shadowed_portrait():
    pixels = read_portrait(0)
    gains = np.interp(np.linspace(0, 1, pixels.shape[1]), [0.4, 0.6], [0.04, 0.5])
    return ImageBuffer.from_array((pixels * gains[:, None]).astype(np.uint8))


@pytest.mark.parametrize("needed", ["crops", "normalized"])
def test_normalize_applies_dl_in_only_if_a_stage_reads_it(needed):
    stage = NormalizeStage(Context(needed=frozenset({needed})))
    stage.open()
    face = detect_portrait_face(0, track=0, crop=None)
    stage.process(Frame("a", image=create_shadowed_portrait(), faces=[face]))
    assert face.crop is not None
    assert (face.normalized is not None) == (needed == "normalized")


def test_custom_dictionaries_apply_to_gallery_and_probe(tmp_path):
    with np.load(MODEL_PATH) as archive:
        arrays = dict(archive)
    rng = np.random.default_rng(0)
    for key in arrays:
        if key.startswith("mean_face") and not key.endswith("_step"):
            arrays[key] = rng.permuted(arrays[key])
    np.savez(tmp_path / "custom.npz", **arrays)
    image = create_shadowed_portrait()

    def recognize_face(image, **options):
        stage_names = ("detect", "track", "pose", "normalize", "recognize")
        options = {f"normalize.{key}": str(value) for key, value in options.items()}
        options["recognize.gallery"] = str(tmp_path / "people.db")
        with closing(SynchronousRunner(*stage_names, options=options)) as runner:
            return runner.process_still(image).faces[0]

    with closing(SynchronousRunner("detect", "track", "pose")) as runner:
        view = extract_view(runner.process_still(image).faces[0], image)
    with Enrolment(tmp_path / "people.db", "jets") as enrolment:
        enrolment.add("Ada", [view])
    options = ({}, {"dictionaries": tmp_path / "custom.npz"})
    built_in, custom = (recognize_face(image, **option).similarity for option in options)
    assert custom == pytest.approx(built_in, abs=0.005)
    well_lit = ImageBuffer.from_array(read_portrait(0))
    built_in, custom = (recognize_face(well_lit, **option).similarity for option in options)
    assert custom != pytest.approx(built_in, abs=0.005)
