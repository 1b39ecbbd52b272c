import cv2
import numpy as np
import pytest

from streamface.gabor.jets import GaborBank, jet_similarity
from streamface.gabor.reconstruction import reconstruct

BANK = GaborBank()
Y, X = np.mgrid[:128, :128]
NOISE = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, (128, 128)), (0, 0), 1.5)
POINTS = np.random.default_rng(1).uniform(45, 83, (30, 2))


def test_jets_peak_at_grating_frequency_with_subpixel_phase():
    point = np.array([63.3, 60.6])
    for index, wave_vector in enumerate(BANK.wave_vectors):
        (jet,) = BANK.jets(np.cos(wave_vector[0] * X + wave_vector[1] * Y), point[None])
        assert np.abs(jet).argmax() == index
        assert jet[index] == pytest.approx(0.5 * np.exp(1j * wave_vector @ point), abs=0.01)


def test_jet_similarity_is_invariant_to_brightness_and_contrast():
    jets = BANK.jets(NOISE, POINTS)
    assert BANK.jets(NOISE + 80, POINTS) == pytest.approx(jets, abs=1e-3)
    assert jet_similarity(jets, BANK.jets(NOISE / 3, POINTS)) == pytest.approx(1)
    assert jet_similarity(jets, 0 * jets) == pytest.approx(0)


def test_jets_clip_points_to_image_bounds():
    outside_point, clipped_point = np.array([[-9.0, 500], [0, 127]])
    assert np.array_equal(
        BANK.jets(NOISE, outside_point[None]), BANK.jets(NOISE, clipped_point[None])
    )


def test_apply_adjoint_satisfies_inner_product_identity():
    weights = np.random.default_rng(2).normal(size=(30, 80)).view(complex)
    expected = np.vdot(weights, BANK.jets(NOISE, POINTS)).real
    assert (BANK.apply_adjoint(weights, POINTS, NOISE.shape) * NOISE).sum() == pytest.approx(
        expected, 1e-3
    )


def test_reconstruct_reproduces_jets_and_correlates_with_original():
    jets = BANK.jets(NOISE, POINTS)
    reconstruction = reconstruct(BANK, jets, POINTS, NOISE.shape)
    assert np.linalg.norm(BANK.jets(reconstruction, POINTS) - jets) < 0.1 * np.linalg.norm(jets)
    central_region = np.s_[48:80, 48:80]
    assert (
        np.corrcoef(reconstruction[central_region].ravel(), NOISE[central_region].ravel())[0, 1]
        > 0.8
    )
