import numpy as np
import pytest

from streamface.detection.proposal_network import merge_proposals


def test_merge_proposals_averages_neighbors_of_similar_size_and_sorts_by_score():
    distant_cell, large_cell = [300, 100, 50, 0, 0.9], [100, 100, 120, 0, 0.3]
    cells = np.array([[105, 100, 50, 0, 0.4], large_cell, [100, 100, 50, 0, 0.8], distant_cell])
    expected = np.array([distant_cell, [101, 100, 50, 0, 0.8], large_cell])
    assert merge_proposals(cells) == pytest.approx(expected)
