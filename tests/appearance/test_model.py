import cv2
import numpy as np
import pytest

from streamface.appearance.combined import Settings
from streamface.appearance.model import Aam
from streamface.appearance.shapes import to_complex_shape, to_points
from streamface.appearance.training import Example, train_aam
from streamface.errors import StreamfaceError

SPOTS = np.array([-1 - 1j, 1 - 1j, 0, -0.7 + 1j, 0.7 + 1j])
OUTLINE = 1.4 * np.exp(2j * np.pi * np.arange(68) / 68)


def make_synthetic_face(rng, size_px=30):
    """Return an image, the positions of its dark spots, and 68 landmarks that approximate them."""
    scale_rotation = size_px * np.exp(to_complex_shape(rng.normal(0, 0.15, 2)))
    centre = 3.5 * size_px * (1 + 1j)
    spots = (SPOTS + to_complex_shape(rng.normal(0, 0.07, (5, 2)))) * scale_rotation + centre
    pixel_positions = to_complex_shape(
        np.moveaxis(np.mgrid[: 7 * size_px, : 7 * size_px][::-1], 0, -1)
    )
    attenuation = np.exp(-((abs(pixel_positions[..., None] - spots) / (0.2 * size_px)) ** 2)).sum(
        axis=2
    )
    gray = rng.uniform(100, 220) * (1 - 0.7 * attenuation) + rng.normal(0, 2, attenuation.shape)
    return gray.astype(np.uint8), to_points(spots), to_points(OUTLINE * scale_rotation + centre)


def train_model(faces, embedding="kspca"):
    examples = [Example.cut(*face) for face in faces]
    return train_aam(examples, Settings(embedding), np.random.default_rng(0))


@pytest.fixture(scope="module")
def faces():
    rng = np.random.default_rng(0)
    return [make_synthetic_face(rng, 20) for _ in range(50)]


@pytest.fixture(scope="module")
def model(faces):
    return train_model(faces)


@pytest.mark.parametrize("embedding", ["pca", "ppca", "kspca"])
def test_aam_fit_reduces_initializer_error(faces, embedding):
    model, rng = train_model(faces, embedding), np.random.default_rng(1)
    initial_errors, final_errors = [], []
    for size_px in (12, 20, 30, 45, 70):
        gray, spots, landmarks = make_synthetic_face(rng, size_px)
        initial_errors.append(
            abs(model.start.predict_shape(to_complex_shape(landmarks)) - to_complex_shape(spots))
            / size_px
        )
        final_errors.append(
            abs(to_complex_shape(model.fit(gray, landmarks).points - spots)) / size_px
        )
    assert np.mean(final_errors) < 0.35 * np.mean(initial_errors)


def test_aam_fit_error_is_lower_for_face_than_for_noise(model):
    gray, _, landmarks = make_synthetic_face(np.random.default_rng(2))
    noise_image = cv2.resize(
        np.random.default_rng(0).integers(0, 255, (20, 20), np.uint8), gray.shape
    )
    assert model.fit(gray, landmarks).error < 0.3 * model.fit(noise_image, landmarks).error


def test_aam_fit_returns_finite_points_outside_image(model):
    gray, _, landmarks = make_synthetic_face(np.random.default_rng(2))
    assert np.isfinite(model.fit(gray, landmarks + 1000).points).all()


def test_aam_save_and_load_preserve_fit(model, faces, tmp_path):
    model.save(tmp_path / "model.npz")
    gray, _, landmarks = faces[0]
    loaded_model = Aam.load(tmp_path / "model.npz")
    np.testing.assert_allclose(
        loaded_model.fit(gray, landmarks)[0], model.fit(gray, landmarks)[0], atol=1e-3
    )


@pytest.mark.parametrize("embedding", ["pca", "ppca", "kspca"])
def test_train_aam_on_identical_examples_reproduces_their_shape(faces, embedding):
    gray, spots, landmarks = faces[0]
    actual = train_model([faces[0]] * 3, embedding).fit(gray, landmarks).points
    np.testing.assert_allclose(actual, spots, atol=0.3)


def test_train_aam_rejects_too_few_examples_and_collinear_points(faces):
    with pytest.raises(StreamfaceError, match="Only 2"):
        train_model(faces[:2])
    with pytest.raises(StreamfaceError, match="collinear"):
        train_model([(gray, spots * [1, 0], landmarks) for gray, spots, landmarks in faces[:5]])
