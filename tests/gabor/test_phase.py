import cv2
import numpy as np
import pytest

from streamface.gabor.phase import ORIENTATIONS, estimate_displacement, sample_jets
from streamface.jit.decorators import jit_compile
from streamface.jit.simd import SIMD_WIDTH, simd_store

GRID = np.mgrid[12:52:5, 12:52:5].reshape(2, -1).T.astype(float)


def make_texture(seed):
    noise = np.random.default_rng(seed).normal(0, 200, (64, 64)).astype(np.float32)
    return cv2.GaussianBlur(noise, (0, 0), 0.9)


def compute_jets(image, points=GRID):
    return compute_jets_compiled(
        image, points.T.astype(np.float32, order="C"), np.ones(len(points), bool)
    )


@jit_compile
def compute_jets_compiled(image, columns, mask):
    jets = np.empty((2 * ORIENTATIONS, len(mask)), np.float32)
    sample_jets(image, 1.0, columns, mask, jets)
    return jets


@jit_compile
def measure_displacements(previous_jets, current_jets):
    columns = np.empty((6, previous_jets.shape[1]), np.float32)
    for start in range(0, previous_jets.shape[1], SIMD_WIDTH):
        estimates = estimate_displacement(previous_jets, current_jets, start)
        for row in range(6):
            simd_store(columns, (row, start), estimates[row])
    return columns.T


@pytest.mark.parametrize("seed", range(8))
def test_estimate_displacement_converges_to_subpixel_shift(seed):
    shift = np.random.default_rng(seed).uniform(-0.9, 0.9, 2)
    image = make_texture(seed)
    shifted_image = cv2.warpAffine(
        image, np.c_[np.eye(2), shift], (64, 64), flags=cv2.INTER_LANCZOS4
    )
    estimate = np.median(
        measure_displacements(compute_jets(image), compute_jets(shifted_image))[:, :2], 0
    )
    assert estimate == pytest.approx(shift, abs=0.2)
    estimate += np.median(
        measure_displacements(compute_jets(image), compute_jets(shifted_image, GRID + estimate))[
            :, :2
        ],
        0,
    )
    assert estimate == pytest.approx(shift, abs=0.06)


def test_estimate_displacement_is_invariant_to_brightness_and_contrast():
    estimates = measure_displacements(
        compute_jets(make_texture(0)), compute_jets(0.3 * make_texture(0) + 90)
    )
    assert np.abs(estimates[:, [0, 1, 5]]).max() < 1e-3


def test_estimate_displacement_has_precision_only_normal_to_grating():
    grating = np.tile(50 * np.sin(np.arange(64) * 1.2, dtype=np.float32), (64, 1))
    _, _, xx, _, yy, _ = measure_displacements(compute_jets(grating), compute_jets(grating)).mean(0)
    assert xx > 20 * yy


def test_estimate_displacement_reports_mismatch_for_different_texture():
    assert (
        measure_displacements(compute_jets(make_texture(0)), compute_jets(make_texture(1)))[
            :, 5
        ].mean()
        > 0.4
    )


def test_sample_jets_gives_zero_jets_and_precision_outside_image():
    outside_points = np.array([[-3.0, 20], [62, 20], [20, 1e9], [20, 2]] * 4)
    jets = compute_jets(make_texture(0), outside_points)
    assert not jets.any()
    assert (measure_displacements(jets, jets) == (0, 0, 0, 0, 0, 1)).all()
