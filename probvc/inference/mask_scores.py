"""Score predicted masks against a source's."""

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from probvc.data.source import Source, unletterbox_labels
from probvc.guides import MaskGuide
from probvc.inference.batching import batches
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


@torch.no_grad()
def object_scores(guide: MaskGuide, source: Source, count: int) -> dict[str, float]:
    """The reconstruction error of the first `count` images and, given true masks, the scores of the decoded ones."""
    errors, labels = [], []
    for batch in batches(count, "masks"):
        x = source.images(batch, guide.luck.device)
        colours, alphas = guide.model.layers(guide.encode(x))
        errors.append(((colours * alphas[:, :, None]).sum(1) - x).square().mean((1, 2, 3)))
        labels.append(alphas.max(1).indices.byte().cpu())
    scores = {"images": count, "rmse": torch.cat(errors).mean().sqrt().item()}
    return scores if source.masks is None else scores | mask_scores(torch.cat(labels), source)
