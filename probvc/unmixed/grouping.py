"""Find, without labels, which of many narrow tokens make up one concept."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

Floats = NDArray[np.floating]

_LEVELS = 6  # into which a token is cut, to be predicted
_TREES = 12
CHANCE = 0.02  # bits; two codes that tell less than this about each other are taken to tell nothing


def dependence(codes: Floats) -> Floats:
    """The bits that each two of `codes` [images, codes] tell about each other, as trees find them.

    Codes that each hold one bit of a factor depend only weakly in pairs, so each is predicted from all the rest.
    """
    from sklearn.ensemble import ExtraTreesClassifier

    count = codes.shape[1]
    bits = np.zeros((count, count))

    def predict(told: int) -> None:
        low, high = np.quantile(codes[:, told], [0.01, 0.99])
        cuts = np.linspace(low, high, _LEVELS + 1)[1:-1]
        trees = ExtraTreesClassifier(
            _TREES,
            criterion="entropy",
            max_features=0.5,
            min_samples_leaf=20,
            min_impurity_decrease=0.003,
            random_state=0,
        ).fit(codes[:, others := np.arange(count) != told], np.digitize(codes[:, told], cuts))
        bits[told, others] = np.mean([tree.tree_.compute_feature_importances(normalize=False) for tree in trees], 0)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(predict, range(count if count > 1 else 0)))
    return bits + bits.T
