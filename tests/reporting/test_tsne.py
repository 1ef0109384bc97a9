import numpy as np
import pytest
import torch
from scipy.spatial.distance import squareform
from sklearn.manifold import _t_sne, trustworthiness

from latentry.reporting.tsne import affinities, tsne


@pytest.fixture
def points():
    rng = np.random.default_rng(0)
    return (rng.normal(size=(120, 8)) + 4 * np.eye(8)[np.arange(120) % 4]).astype(np.float32)


def test_affinities_are_scikit_learns(points):
    x = torch.from_numpy(points)
    theirs = squareform(_t_sne._joint_probabilities(torch.cdist(x, x).square().numpy(), 30, 0))
    assert affinities(x, 30).numpy() == pytest.approx(theirs, rel=1e-2, abs=1e-8)


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_it_keeps_neighbours_at_any_scale(points, scale):
    assert trustworthiness(points, tsne(scale * points)) > 0.95


def test_a_few_points_with_copies_stay_finite(points):
    assert np.isfinite(tsne(points[[0, 0, 0, 0, 1]])).all()
