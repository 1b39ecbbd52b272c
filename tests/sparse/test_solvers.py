import numpy as np
import pytest

from streamface.sparse.analysis import learn_operator
from streamface.sparse.dictionary import learn_dictionary, normalize_rows
from streamface.sparse.lasso import Lasso, exact_lasso
from streamface.sparse.pursuit import Pursuit, omp
from streamface.sparse.src import SparseClassifier


def make_sparse_problem(rng, atom_count=60, dimension_count=25, signal_count=20, sparsity=3):
    atoms = normalize_rows(rng.normal(size=(atom_count, dimension_count)))
    codes = np.zeros((signal_count, atom_count))
    for code in codes:
        support = rng.choice(atom_count, sparsity, replace=False)
        code[support] = rng.uniform(0.5, 1, sparsity) * rng.choice([-1, 1], sparsity)
    return atoms, codes


@pytest.mark.parametrize("seed", range(20))
def test_exact_lasso_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    atoms = normalize_rows(rng.normal(seed % 3, 1, (rng.integers(3, 80), 20)))
    atoms[1] = atoms[0]
    signal, penalty = rng.normal(size=20), 10 ** rng.uniform(-3, 0.5)
    code = exact_lasso(atoms, signal, penalty)
    correlations = atoms @ (signal - code @ atoms)
    assert np.abs(correlations).max() <= penalty + 1e-8
    np.testing.assert_allclose(correlations[code != 0], penalty * np.sign(code[code != 0]))


@pytest.mark.parametrize("occlusion", [False, True])
@pytest.mark.parametrize("atom_count", [10, 60])
def test_lasso_solve_matches_exact_cost(occlusion, atom_count):
    rng = np.random.default_rng(0)
    atoms, codes = make_sparse_problem(rng, atom_count)
    signals = codes @ atoms + rng.normal(0, 0.05, (len(codes), 25))
    signals[0] = 0
    full_dictionary = np.vstack([atoms, np.eye(25)]) if occlusion else atoms

    def compute_cost(codes):
        return ((signals - codes @ full_dictionary) ** 2).sum(axis=1) / 2 + 0.1 * np.abs(codes).sum(
            axis=1
        )

    exact_codes = np.array([exact_lasso(full_dictionary, signal, 0.1) for signal in signals])
    admm_codes = Lasso(atoms, 0.1, occlusion).solve(signals)
    assert admm_codes.dtype == np.float32
    np.testing.assert_allclose(compute_cost(admm_codes), compute_cost(exact_codes), rtol=0.005)


def test_omp_recovers_sparse_codes():
    atoms, codes = make_sparse_problem(np.random.default_rng(0), dimension_count=50)
    np.testing.assert_allclose(omp(atoms, codes @ atoms, 5), codes, atol=1e-6)


def test_learn_dictionary_recovers_atoms():
    rng = np.random.default_rng(0)
    atoms, codes = make_sparse_problem(rng, atom_count=30, dimension_count=20, signal_count=1000)
    learned_atoms = learn_dictionary(codes @ atoms, 30, 0.2, rng, iteration_count=40)
    assert (np.abs(atoms @ learned_atoms.T).max(axis=1) > 0.97).mean() > 0.8


def test_sparse_classifier_with_occlusion_tolerates_gross_errors():
    rng = np.random.default_rng(0)
    atoms, labels = rng.normal(size=(40, 200)), np.repeat(list("abcdefgh"), 5)
    expected_labels = rng.choice(list("abcdefgh"), 50)
    signals = np.array([rng.normal(size=5) @ atoms[labels == label] for label in expected_labels])
    signals += (rng.random(signals.shape) < 0.15) * rng.normal(0, 30, signals.shape)
    baseline_accuracy, occlusion_accuracy = (
        (
            SparseClassifier(atoms, labels, occlusion=occlusion).classify(signals)
            == expected_labels
        ).mean()
        for occlusion in (False, True)
    )
    assert occlusion_accuracy > 0.95
    assert baseline_accuracy < 0.8


@pytest.mark.parametrize("most_orthogonal", [False, True])
def test_select_atoms_matches_explicit_projections(most_orthogonal):
    rng = np.random.default_rng(0)
    atoms, signals = normalize_rows(rng.normal(size=(3, 14, 10))), rng.normal(size=(3, 5, 10))
    is_selected, energies = Pursuit(atoms).select_atoms(signals, 6, most_orthogonal)
    for dictionary_index, index in np.ndindex(3, 5):
        signal = residual = signals[dictionary_index, index]
        support = []
        for _ in range(6):
            order = np.argsort(
                np.abs(atoms[dictionary_index] @ residual) * (1 if most_orthogonal else -1)
            )
            support.append(next(atom for atom in order if atom not in support))
            residual = (
                signal
                - signal
                @ np.linalg.pinv(atoms[dictionary_index, support])
                @ atoms[dictionary_index, support]
            )
        assert np.flatnonzero(is_selected[dictionary_index, index]).tolist() == sorted(support)
        assert energies[dictionary_index, index] == pytest.approx(
            signal @ signal - residual @ residual, abs=1e-3
        )


def test_select_atoms_skips_linearly_dependent_atoms():
    atoms = np.eye(3)[[0, 0, 1]]
    is_selected, energies = Pursuit(atoms[None]).select_atoms(
        np.array([[[3.0, 4, 5]]]), 3, most_orthogonal=True
    )
    assert is_selected.sum() == 2
    assert energies.item() == pytest.approx(25)


def test_learn_operator_lowers_error_on_held_out_cosparse_signals():
    rng = np.random.default_rng(0)
    # Step functions: all finite differences but one are zero.
    signals = (np.arange(8) < rng.integers(1, 8, (1500, 1))) * rng.normal(size=(1500, 1))
    signals += rng.normal(size=(1500, 1)) + rng.normal(0, 0.01, signals.shape)

    def compute_error(iteration_count):
        rows = learn_operator(signals[:1000], 12, 5, iteration_count, np.random.default_rng(1))
        return (
            Pursuit(rows[None])
            .select_atoms(signals[None, 1000:], 5, most_orthogonal=True)[1]
            .mean()
        )

    assert compute_error(iteration_count=15) < 0.5 * compute_error(iteration_count=0)
