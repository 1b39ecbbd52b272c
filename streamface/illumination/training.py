"""Trains DL-IN on (poorly lit, well-lit) pairs of tight face crops (Zhang's algorithm 2)."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from tqdm import tqdm

from streamface.illumination.layer import GATE_DIMENSIONS, PENALTY, Layer
from streamface.illumination.mixture import compute_posteriors, compute_quadratic_terms, fit_mixture
from streamface.illumination.model import Dictionaries, refine_estimate
from streamface.illumination.patches import (
    FEATURE_WIDTH_PX,
    IlluminationFeatures,
    PatchGrid,
    apply_gaussian_blur,
    compute_illumination_features,
    resize_image,
    standardize_image,
)
from streamface.sparse.dictionary import learn_dictionary, normalize_rows
from streamface.sparse.lasso import Lasso

LightingPair = tuple[np.ndarray, np.ndarray]

CLUSTER_COUNTS = {PatchGrid(14, 1): 32, PatchGrid(28, 2): 48, PatchGrid(56, 2): 48}
SIGNAL_DIMENSIONS = 96
ATOM_COUNT = 128
PATCHES_PER_FACE = 50
_MIXTURE_PATCH_COUNT = 30_000


def train_dictionaries(
    pairs: Sequence[LightingPair], face_count: int = 3000, seed: int = 0
) -> Dictionaries:
    """Train on `face_count` random augmentations of `pairs`. A pair's images must be aligned."""
    rng = np.random.default_rng(seed)
    features, target_images = zip(*_generate_augmented_pairs(pairs, face_count, rng), strict=True)
    mean_face = np.mean(target_images, axis=0)
    mean_face = (mean_face + mean_face[:, ::-1]) / 2
    deviations = [np.zeros((1, 1), np.float32)] * face_count
    layers: list[Layer] = []
    for grid, cluster_count in tqdm(CLUSTER_COUNTS.items(), "training", unit="layer", disable=None):
        if layers:
            deviations = [
                refine_estimate(layers[-1], *face)
                for face in zip(features, deviations, strict=True)
            ]
        layer_mean_face = resize_image(mean_face, grid.width_px)
        position_indices = rng.integers(np.prod(grid.shape), size=(face_count, PATCHES_PER_FACE))
        inputs, targets = [], []
        for face_features, deviation, target_image, face_positions in zip(
            features, deviations, target_images, position_indices, strict=True
        ):
            deviation = resize_image(deviation, grid.width_px)
            inputs.append(
                grid.compute_inputs(face_features, deviation, layer_mean_face)[face_positions]
            )
            targets.append(
                grid.extract_patches(
                    resize_image(target_image, grid.width_px) - layer_mean_face - deviation
                )[face_positions]
            )
        patch_pairs = np.concatenate(inputs), np.concatenate(targets)
        layers.append(
            _fit_layer(
                *patch_pairs, position_indices.ravel(), grid, layer_mean_face, cluster_count, rng
            )
        )
    return Dictionaries(layers)


def _generate_augmented_pairs(
    pairs: Sequence[LightingPair], sample_count: int, rng: np.random.Generator
) -> Iterator[tuple[IlluminationFeatures, np.ndarray]]:
    """Mirror, warp and retexture the pairs, to prevent overfitting to the few training people."""

    def load_resized_pair(index: int) -> list[np.ndarray]:
        return [
            np.maximum(resize_image(image.astype("f4"), FEATURE_WIDTH_PX), 0)
            for image in pairs[index]
        ]

    def compute_albedo(face: np.ndarray) -> np.ndarray:
        return (face + 5) / apply_gaussian_blur(face + 5, 6)

    mean_albedo = np.mean(
        [compute_albedo(load_resized_pair(i)[1]) for i in rng.choice(len(pairs), 200)], axis=0
    )
    size = mean_albedo.shape[::-1]
    centre = (np.array(size) - 1) / 2
    centred_grid = np.dstack(np.meshgrid(*map(np.arange, size))) - centre
    for index, texture_index in rng.choice(len(pairs), (sample_count, 2)):
        images = load_resized_pair(index)
        if rng.random() < 0.15:
            albedo_ratio = compute_albedo(load_resized_pair(texture_index)[1]) / mean_albedo
            images = [image * albedo_ratio for image in images]
        control_offsets = rng.normal(0, 1.7, (5, 5, 2))
        displacement = cv2.resize(
            control_offsets + control_offsets[:, ::-1] * [-1, 1],
            size,
            interpolation=cv2.INTER_CUBIC,
        )
        linear_transform = np.diag([rng.choice([-1, 1]), 1]) + rng.normal(0, 0.03, (2, 2))
        map_x, map_y = cv2.split(
            (
                centred_grid @ linear_transform + displacement + (centre + rng.normal(0, 1.2, 2))
            ).astype("f4")
        )
        lit_image, target_image = (
            cv2.remap(image, map_x, map_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            for image in images
        )
        yield compute_illumination_features(lit_image), standardize_image(target_image)


def _fit_layer(
    inputs: np.ndarray,
    targets: np.ndarray,
    position_indices: np.ndarray,
    grid: PatchGrid,
    mean_face: np.ndarray,
    cluster_count: int,
    rng: np.random.Generator,
) -> Layer:
    input_mean = inputs.mean(axis=0)
    inputs -= input_mean
    gate_projection = _compute_uncentred_axes(inputs)[1][:, :GATE_DIMENSIONS]
    gate_features = inputs @ gate_projection
    subset_indices = rng.permutation(len(inputs))[:_MIXTURE_PATCH_COUNT]
    target_features = targets[subset_indices] @ _compute_uncentred_axes(targets)[1][:, :4]
    density, log_prior = fit_mixture(
        gate_features[subset_indices],
        target_features,
        position_indices[subset_indices],
        grid,
        cluster_count,
        rng,
    )
    clusters, weights = compute_posteriors(
        compute_quadratic_terms(gate_features) @ density + log_prior[position_indices]
    )
    members = []
    for cluster in range(cluster_count):
        patch_indices, ranks = np.nonzero((clusters == cluster) & (weights > 0.1))
        # Too few members: train this cluster on a random subset of all patches.
        if len(patch_indices) < ATOM_COUNT:
            members.append((subset_indices[:1000], np.ones(len(subset_indices[:1000]), np.float32)))
        else:
            members.append((patch_indices, weights[patch_indices, ranks]))
    signal_projection = _fit_predictive_projection(
        inputs, targets, [patch_indices for patch_indices, _ in members]
    )
    signals = inputs @ signal_projection
    global_map = _solve_ridge(signals, targets, 1.0)
    cluster_arrays = [
        _fit_cluster(
            signals[member_indices], targets[member_indices], member_weights, global_map, rng
        )
        for member_indices, member_weights in members
    ]
    return Layer(
        grid,
        mean_face,
        input_mean,
        np.hstack([gate_projection, signal_projection]),
        density,
        log_prior,
        *(np.array(arrays, np.float32) for arrays in zip(*cluster_arrays, strict=True)),
    )


def _fit_predictive_projection(
    inputs: np.ndarray, targets: np.ndarray, cluster_members: list[np.ndarray]
) -> np.ndarray:
    """Return the input directions that best predict the target patch, over all clusters.

    PCA would keep the high-variance shadows and discard the facial features.
    """
    variances, axes = _compute_uncentred_axes(inputs)
    whitening_matrix = axes / np.sqrt(variances + 0.02)
    regressions = []
    for patch_indices in cluster_members:
        whitened_inputs = inputs[patch_indices] @ whitening_matrix
        regressions.append(
            _solve_ridge(
                whitened_inputs - whitened_inputs.mean(axis=0), targets[patch_indices], 300
            )
            * len(patch_indices) ** 0.5
        )
    directions, singular_values, _ = np.linalg.svd(np.hstack(regressions), full_matrices=False)
    projection = (
        whitening_matrix @ (directions * np.sqrt(singular_values + 1e-9))[:, :SIGNAL_DIMENSIONS]
    )
    mean_norm = np.linalg.norm(inputs[:5000] @ projection, axis=1).mean()
    return projection * (2 / (mean_norm + 1e-9))


def _fit_cluster(
    signals: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    global_map: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """Return one cluster's arrays, in the order of `Layer`'s fields.

    `global_map` is the regression over all clusters, towards which the atoms are regularised.
    """
    lit_centre, normal_centre = (np.average(values, 0, weights) for values in (signals, targets))
    signals, targets = signals - lit_centre, targets - normal_centre
    pairs = np.hstack([signals, targets / 3])
    joint_atoms = learn_dictionary(
        pairs, ATOM_COUNT, PENALTY, rng, iteration_count=5, batch_size=768
    )
    lit_atoms = normalize_rows(joint_atoms[:, : signals.shape[1]])
    # At inference only the input patch is coded, so D_Norm is refitted to such codes.
    sqrt_weights = np.sqrt(weights)[:, None]
    codes = Lasso(lit_atoms, PENALTY).solve(signals, iteration_count=25) * sqrt_weights
    prior_atoms = lit_atoms @ global_map
    normal_atoms = prior_atoms + _solve_ridge(
        codes, targets * sqrt_weights - codes @ prior_atoms, 5.0
    )
    linear_map = _solve_ridge(signals * sqrt_weights, codes, 0.1) @ normal_atoms
    return lit_centre, lit_atoms, normal_centre, normal_atoms, linear_map.T


def _compute_uncentred_axes(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, axes = np.linalg.eigh(samples.T @ samples / len(samples))
    return variances[::-1], axes[:, ::-1]


def _solve_ridge(samples: np.ndarray, targets: np.ndarray, penalty: float) -> np.ndarray:
    return np.linalg.solve(
        samples.T @ samples + penalty * np.eye(samples.shape[1], dtype=samples.dtype),
        samples.T @ targets,
    )
