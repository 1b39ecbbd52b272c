from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from streamface.appearance.shapes import fit_similarity
from streamface.cli.training_data import list_annotated_images, read_examples
from tools.reproduce import views
from tools.reproduce.__main__ import load_experiments, main
from tools.reproduce.appearance import THESIS_SETTINGS
from tools.reproduce.classic_search import ClassicAam
from tools.reproduce.views_data import render_labelled_images


def test_main_lists_every_experiment_and_docs_name_it():
    list_output = CliRunner().invoke(main, ["--list"]).output
    page = (Path(__file__).parents[2] / "docs/theses.md").read_text(encoding="utf-8")
    assert {"appearance", "views", "okada"} <= load_experiments().keys()
    for name in load_experiments():
        assert f"{name}: " in list_output
        assert f"`{name}`" in page


def test_main_rejects_unknown_experiment():
    result = CliRunner().invoke(main, ["view"])
    assert result.exit_code == 2
    assert "Choose from appearance" in result.output


def test_classic_aam_search_halves_initial_error(shared_data):
    examples = read_examples(list_annotated_images(shared_data / "imm")[:30])
    model = ClassicAam(examples, THESIS_SETTINGS)
    initial_errors, final_errors = [], []
    for patch, true_shape, _ in examples:
        factor, centre = fit_similarity(true_shape, model.reference)
        initial_shape = (model.reference + 0.08) * factor + centre
        initial_errors.append(abs(initial_shape - true_shape))
        final_errors.append(abs(model.search_shape(patch.pixels, initial_shape)[0] - true_shape))
    assert np.mean(final_errors) < 0.5 * np.mean(initial_errors)


@pytest.mark.system
def test_asrc_and_dlsr_classify_rendered_poses(shared_data):
    training_images, test_images = (
        render_labelled_images(range(6), 90),
        render_labelled_images(range(6, 10), 30),
    )
    task = (
        views.compute_feature_maps(training_images, views.compute_edge_map),
        views.get_labels(training_images),
        views.compute_feature_maps(test_images, views.compute_edge_map),
    )
    for method in (views.run_asrc, views.run_dlsr):
        assert np.mean(method(*task) == views.get_labels(test_images)) > 0.8
