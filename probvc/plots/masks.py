"""Pictures of the objects that VCT's mask model finds."""

from pathlib import Path

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from probvc.guides import MaskGuide
from probvc.plots.grids import labelled_grid


@torch.no_grad()
def token_grid(guide: MaskGuide, x: Tensor) -> Image.Image:
    """The paper's Fig. 4: rows of the images, their reconstructions, their masks, and each token alone."""
    colours, alphas = guide.model.layers(concepts := guide.encode(x))
    palette = x.new_tensor(colormaps["tab20"](range(20))[:, :3]).view(10, 2, 3).transpose(0, 1).flatten(0, 1)
    owners = alphas.argmax(1)
    masks = (palette[(owners - 1) % 20] * (owners > 0)[..., None]).permute(0, 3, 1, 2)
    alone = torch.ones_like(colours).lerp(colours, alphas[:, :, None])
    tokens = {f"token {token}": layer for token, layer in enumerate(alone[:, 1:].unbind(1))}
    return labelled_grid({"image": x, "from tokens": guide.model.decode(concepts), "masks": masks, **tokens})


def draw_objects(guide: MaskGuide, x: Tensor, folder: Path) -> None:
    token_grid(guide, x).save(folder / "tokens.png")
