import numpy as np
import torch
from scipy.spatial.distance import pdist

from probvc.neighbours import point_tree


def test_many_points_on_the_images_edge_are_paired_while_denormals_are_flushed():
    points = 100 * np.random.default_rng(0).random((200, 2))
    points[:, 0] = np.where(np.arange(200) < 20, 500, 0)
    torch.set_flush_denormal(True)
    try:
        assert len(point_tree(points).query_pairs(3)) == (pdist(points) <= 3).sum()
    finally:
        torch.set_flush_denormal(False)
