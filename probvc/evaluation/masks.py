"""Score predicted masks against a source's."""

import numpy as np
from jaxtyping import Int
from torch import Tensor

from probvc.data.source import Source, unletterbox_labels
from probvc.metrics import fg_ari, miou, msc


def mask_scores(squares: Int[Tensor, "n side side"], source: Source) -> dict[str, float]:
    """How well these labels, of the first images at the model's size, divide those images at their own size."""
    assert source.masks is not None
    true = source.masks[: len(squares)]
    found = np.zeros(true.shape, np.int16)
    for index, square in enumerate(squares.short().numpy()):
        height, width = source.shape(index)
        found[index, :height, :width] = unletterbox_labels(square, height, width)
    if (true < 0).all():  # none of these images has a mask
        return {}
    return {"fg_ari": fg_ari(found, true), "miou": miou(found, true), "msc": msc(found, true)}
