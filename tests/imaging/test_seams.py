import numpy as np
import pytest

from synth.imaging.filters import gaussian_blur
from synth.imaging.graphcut import solve_min_cut
from synth.imaging.seams import GraphCut, solve_seam_cut


def make_left_right_seeds(shape):
    seed_labels = np.zeros(shape, np.int8)
    seed_labels[:, 0], seed_labels[:, -1] = -1, 1
    return seed_labels


def test_coarse_to_fine_cut_follows_a_thin_low_cost_path():
    y, x = np.indices((200, 301))
    path_offset = x - 150 - 40 * np.sin(y / 30)
    labels = solve_seam_cut(np.float32(np.abs(path_offset) > 2), make_left_right_seeds(y.shape))
    assert labels[path_offset > 2].all() and not labels[path_offset < -2].any()


@pytest.mark.parametrize("seed", range(3))
def test_coarse_to_fine_cut_is_near_optimal(seed):
    noise = gaussian_blur(np.random.default_rng(seed).normal(size=(130, 110, 2)), 4)
    cut = GraphCut(np.ascontiguousarray(np.moveaxis(noise**2 + 1e-3, 2, 0)), make_left_right_seeds((130, 110)))
    assert cut.compute_cost(cut.solve()) < 1.15 * cut.compute_cost(solve_min_cut(*cut.pairwise_costs, cut.seed_labels))
