"""Okada 7.2.5: identification of 20 rendered heads within ±50°, by pose-aligned jets."""

import numpy as np

from streamface.gabor.jets import jet_similarity
from streamface.pose.lpcmap import LPCMAP
from streamface.pose.pwlm import PWLM
from streamface.pose.samples import Samples
from streamface.sparse.dictionary import normalize_rows
from tools.reproduce.okada_data import make_head_samples, make_training_angles, sample_probe_angles

PERSON_COUNT = 20
FIRST_DIFFICULT_POSE_INDEX = 540
# Tuned on 20 other heads. With few views, unregularised maps diverge between the local models.
RIDGE = 0.01


def make_magnitude_samples(person: int, angles: np.ndarray) -> Samples:
    rendered_samples = make_head_samples(person, angles)
    return Samples(
        angles,
        rendered_samples.shapes,
        rendered_samples.visible,
        normalize_rows(np.abs(rendered_samples.jets)),
    )


def compute_similarity(probes: Samples, model_views: np.ndarray) -> np.ndarray:
    """Return the mean jet similarity over the landmarks that are visible in both views."""
    is_valid = probes.visible & model_views.any(axis=-1)
    return (jet_similarity(probes.jets, model_views) * is_valid).sum(-1) / is_valid.sum(-1).clip(1)


def compute_scores(training_samples: Samples, probes: Samples) -> dict[str, np.ndarray]:
    """Return each method's similarity of `probes` to one person, whose first sample is frontal."""
    piecewise_model, global_model = (
        PWLM.fit(training_samples, ridge=RIDGE),
        LPCMAP.fit(training_samples, ridge=RIDGE),
    )
    return {
        "PWLM, pose estimated": compute_similarity(
            probes, piecewise_model.model_view(probes.shapes, probes.visible)[1]
        ),
        "PWLM, pose given": compute_similarity(
            probes, piecewise_model.synthesize_texture(probes.angles)
        ),
        "global, pose estimated": compute_similarity(
            probes, global_model.model_view(probes.shapes, probes.visible)[1]
        ),
        "global, pose given": compute_similarity(
            probes, global_model.synthesize_texture(probes.angles)
        ),
        "multi-view": np.max(
            [compute_similarity(probes, view) for view in training_samples.jets], axis=0
        ),
        "single-view": compute_similarity(probes, training_samples.jets[0]),
    }


def main() -> None:
    # Each head is trained on the endpoints of the thesis's pose trajectories, and is probed with a
    # disjoint subset of the test poses.
    angles, probe_angles = (
        np.vstack([np.zeros(3), make_training_angles(step_count=2)]),
        sample_probe_angles(),
    )
    pose_subsets = [
        np.arange(person, len(probe_angles), PERSON_COUNT) for person in range(PERSON_COUNT)
    ]
    heads = [
        make_magnitude_samples(person_index, np.vstack([angles, probe_angles[subset]]))
        for person_index, subset in enumerate(pose_subsets)
    ]
    probes, pose_indices = (
        Samples.join([head[len(angles) :] for head in heads]),
        np.concatenate(pose_subsets),
    )
    scores_by_person = [compute_scores(head[: len(angles)], probes) for head in heads]
    is_difficult = pose_indices >= FIRST_DIFFICULT_POSE_INDEX
    print(
        f"{PERSON_COUNT} heads: all {len(pose_indices)} probes, "
        f"and the {is_difficult.sum()} difficult ones"
    )
    for method in scores_by_person[0]:
        is_correct = (
            np.argmax([person[method] for person in scores_by_person], axis=0)
            == pose_indices % PERSON_COUNT
        )
        print(f"  {method:<24}{is_correct.mean():7.1%}{is_correct[is_difficult].mean():8.1%}")


if __name__ == "__main__":
    main()
