"""Okada's LPCMAP and PWLM experiments (4.1, 7.1, 7.2, 8.4): pose, shape, texture, occlusion."""

from collections import defaultdict
from dataclasses import replace
from typing import get_args

import numpy as np

from streamface.gabor.jets import jet_similarity
from streamface.pose.lpcmap import LPCMAP, Missing, Transform
from streamface.pose.pwlm import PWLM, MultiplePWLM
from streamface.pose.samples import Samples
from tools.reproduce.okada_data import (
    load_head_shapes,
    make_head_samples,
    make_sphere_samples,
    make_training_angles,
    sample_probe_angles,
)

ResultRow = tuple[str, str, str]
"""The test case, the thesis's result, and the reproduced result."""
PERSON_COUNT = 20
TEXTURED_PERSON_COUNT = 4


def compute_pose_error(model: LPCMAP | PWLM | MultiplePWLM, probes: Samples) -> float:
    return float(np.abs(model.analyze(probes.shapes, probes.visible) - probes.angles).mean())


def compute_shape_error(model: LPCMAP | PWLM, probes: Samples) -> float:
    distances_px = np.linalg.norm(model.synthesize_shape(probes.angles) - probes.shapes, axis=-1)
    return float(distances_px[probes.visible].mean())


def _compute_errors(model: LPCMAP | PWLM, probes: Samples) -> np.ndarray:
    return np.array([compute_pose_error(model, probes), compute_shape_error(model, probes)])


def _format_errors(errors: np.ndarray) -> str:
    return f"{errors[0]:.2f}°, {errors[1]:.2f} px"


def compare_angle_transforms() -> list[ResultRow]:
    rng = np.random.default_rng(0)
    single_axis_angles = np.vstack([np.arange(-30, 31, 2)[:, None] * axis for axis in np.eye(3)])
    off_axis_noise = rng.uniform(-5, 5, single_axis_angles.shape) * (
        1 - np.eye(3).repeat(31, axis=0)
    )
    exact_samples, noisy_samples = (
        make_sphere_samples(single_axis_angles, round_to_pixels=False),
        make_sphere_samples(np.vstack([single_axis_angles, single_axis_angles + off_axis_noise])),
    )
    probes = make_sphere_samples(rng.uniform(-15, 15, (62, 3)))
    thesis_result = {
        "A": ("not exact", "acceptable"),
        "B": ("exact pose", "acceptable"),
        "C": ("exact pose and shape", "worst"),
    }
    table_rows = []
    for transform in get_args(Transform):
        training_errors = _compute_errors(
            LPCMAP.fit(exact_samples, transform, ridge=0), exact_samples
        )
        test_errors = _compute_errors(LPCMAP.fit(noisy_samples, transform, ridge=0), probes)
        table_rows += [
            (
                f"Transform {transform}, its exact training poses",
                thesis_result[transform][0],
                _format_errors(training_errors),
            ),
            (
                f"Transform {transform}, new poses",
                thesis_result[transform][1],
                _format_errors(test_errors),
            ),
        ]
    return table_rows


def evaluate_sphere_pwlm() -> list[ResultRow]:
    table_rows = []
    for visibility_threshold, component_count, thesis_single_step_error, thesis_iterated_error in [
        (-1.0, 8, "0.5°", "1.1 px"),
        (0.1, 8, "0.7°", "0.8°, 1.0 px"),
        (0.1, 20, "0.6°", "0.7°, 1.1 px"),
    ]:
        training_samples, probes = (
            make_sphere_samples(make_training_angles(), visibility_threshold),
            make_sphere_samples(sample_probe_angles(), visibility_threshold),
        )
        model = PWLM.fit(training_samples, shape_components=component_count, missing="mean")
        single_step_angles = model.analyze_near(probes.angles, probes.shapes, probes.visible)
        case = f"{1 - training_samples.visible.mean():.0%} occluded, {component_count} components"
        error = np.abs(single_step_angles - probes.angles).mean()
        table_rows += [
            (f"{case}, weights from the true angles", thesis_single_step_error, f"{error:.2f}°"),
            (
                f"{case}, by iteration",
                thesis_iterated_error,
                _format_errors(_compute_errors(model, probes)),
            ),
        ]
    return table_rows


def compare_imputation_methods() -> list[ResultRow]:
    thesis_result = {
        "deletion": "pose holds, shape worsens",
        "mean": "best; both hold",
        "regression": "pose worsens",
        "synthesis": "not in the thesis",
    }
    table_rows = []
    for visibility_threshold in (0.1, 0.3, 0.5):
        training_samples, probes = (
            make_sphere_samples(make_training_angles(), visibility_threshold),
            make_sphere_samples(sample_probe_angles(), visibility_threshold),
        )
        for missing in get_args(Missing):
            model = PWLM.fit(training_samples, shape_components=20, missing=missing)
            case = f"{1 - training_samples.visible.mean():.0%} occluded, {missing}"
            table_rows.append(
                (case, thesis_result[missing], _format_errors(_compute_errors(model, probes)))
            )
    return table_rows


def evaluate_head_models() -> list[ResultRow]:
    training_samples, probes = (
        load_head_shapes(PERSON_COUNT, make_training_angles()),
        load_head_shapes(PERSON_COUNT, sample_probe_angles()),
    )
    person_models = [PWLM.fit(samples) for samples in training_samples]
    pooled_model, multiple_model = (
        PWLM.fit(Samples.join(training_samples)),
        MultiplePWLM(person_models),
    )
    errors: dict[tuple[str, str], list] = defaultdict(list)
    for person, person_probes in enumerate(probes):
        other_samples = Samples.join(training_samples[:person] + training_samples[person + 1 :])
        for case, thesis_result, model in [
            ("Own PWLM", "0.9°, 0.9 px", person_models[person]),
            ("Own global LPCMAP", "2.4°, 2.4 px", LPCMAP.fit(training_samples[person])),
        ]:
            errors[case, thesis_result].append(_compute_errors(model, person_probes))
        for case, thesis_result, model in [
            ("Single-PWLM, known person", "2.0°", pooled_model),
            ("Single-PWLM, unknown person", "2.3°", PWLM.fit(other_samples)),
            ("One global LPCMAP, unknown person", "not given", LPCMAP.fit(other_samples)),
        ]:
            errors[case, thesis_result].append(compute_pose_error(model, person_probes))

        probe_subset = person_probes[person % 6 :: 6]
        angles, distances = multiple_model.analyze_per_person(
            probe_subset.shapes, probe_subset.visible
        )
        leave_one_out_distances = np.where(np.arange(PERSON_COUNT) == person, np.inf, distances)
        for case, thesis_result, sigma, case_distances in [
            ("Multiple-PWLM, known person, width 7", "2.0°", 7, distances),
            ("Multiple-PWLM, known person, width 1", "1.1°", 1, distances),
            ("Multiple-PWLM, unknown person, width 7", "2.3°", 7, leave_one_out_distances),
        ]:
            estimates = replace(multiple_model, shape_sigma=sigma).combine_estimates(
                angles, case_distances
            )
            errors[case, thesis_result].append(np.abs(estimates - probe_subset.angles).mean())
    means = {key: np.mean(values, axis=0) for key, values in errors.items()}
    return [
        (*key, _format_errors(mean) if mean.ndim else f"{mean:.2f}°") for key, mean in means.items()
    ]


def evaluate_texture_synthesis() -> list[ResultRow]:
    similarities = defaultdict(list)
    for person in range(TEXTURED_PERSON_COUNT):
        training_samples = make_head_samples(person, make_training_angles(step_count=7))
        probes = make_head_samples(person, sample_probe_angles()[person::12])
        for jet_type, jets in [
            ("complex jets", training_samples.jets),
            ("magnitudes", abs(training_samples.jets)),
        ]:
            samples = Samples(
                training_samples.angles, training_samples.shapes, training_samples.visible, jets
            )
            for name, fit, thesis_result in [
                ("PWLM", PWLM.fit, 0.945),
                ("global", LPCMAP.fit, 0.88),
            ]:
                synthesized_jets = fit(samples).synthesize_texture(probes.angles)
                key = (
                    f"{name}, {jet_type}",
                    str(thesis_result) if jet_type == "complex jets" else "not in the thesis",
                )
                similarities[key].append(
                    jet_similarity(synthesized_jets, probes.jets)[probes.visible].mean()
                )
    return [(*key, f"{np.mean(values):.3f}") for key, values in similarities.items()]


def main() -> None:
    for title, experiment in [
        ("4.1: one LPCMAP on the sphere (pose error, shape error)", compare_angle_transforms),
        ("7.1: PWLM on the sphere, with mean imputation", evaluate_sphere_pwlm),
        ("7.1.2.3: occluded landmarks on the sphere", compare_imputation_methods),
        (
            f"7.2 and 8.4: true 2D landmarks of {PERSON_COUNT} heads within ±50°",
            evaluate_head_models,
        ),
        (
            f"7.2.3.3: jet similarity of synthesised texture, {TEXTURED_PERSON_COUNT} heads",
            evaluate_texture_synthesis,
        ),
    ]:
        print(f"\nOkada {title}\n\n| Case | Thesis | Ours |\n|---|---|---|")
        for row in experiment():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
