import itertools

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist

from probvc.neighbours import point_tree, short_path


def test_many_points_on_the_images_edge_are_paired_while_denormals_are_flushed():
    points = 100 * np.random.default_rng(0).random((200, 2))
    points[:, 0] = np.where(np.arange(200) < 20, 500, 0)
    torch.set_flush_denormal(True)
    try:
        assert len(point_tree(points).query_pairs(3)) == (pdist(points) <= 3).sum()
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("seed", range(5))
def test_the_short_path_is_the_shortest_of_all(seed):
    distances = cdist(points := np.random.default_rng(seed).random((7, 2)), points)

    def length(path):
        return distances[path[:-1], path[1:]].sum()

    assert sorted(path := short_path(distances)) == list(range(7))
    assert length(path) == pytest.approx(min(map(length, itertools.permutations(range(7)))))
