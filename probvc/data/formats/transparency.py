"""Lay an image with transparency over a backdrop against which it shows."""

import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float32]

_BACKDROPS = (0.0, 1.0, 0.5)  # black, white and grey, in order of preference
_CONTRAST = 0.25
_NEGLIGIBLE = 0.02  # of all that is drawn


def flatten(colours: Shares, alpha: Shares) -> Shares:
    """`colours` [height, width, channels] with `alpha` [height, width], all from 0 to 1, as an opaque image."""
    if alpha.min() == 1:
        return colours
    return colours * alpha[..., None] + _backdrop(colours, alpha) * (1 - alpha[..., None])


def _backdrop(colours: Shares, alpha: Shares) -> float:
    from scipy.ndimage import label

    components = label(alpha > alpha.min() if alpha.min() < alpha.max() else alpha > 0)[0].ravel()
    weights = np.bincount(components, alpha.ravel())[1:]
    # A mostly opaque picture brings its own background, which may well be black, so any detail in it is enough.
    enough = 0.5 if alpha.mean() < 0.5 else 0.001
    losses = []
    for backdrop in _BACKDROPS:
        showing = alpha * (abs(colours - backdrop).max(-1) >= _CONTRAST)
        losses.append(weights[np.bincount(components, showing.ravel())[1:] < enough * weights].sum())
        if losses[-1] <= _NEGLIGIBLE * weights.sum():
            return backdrop
    return _BACKDROPS[np.argmin(losses)]
