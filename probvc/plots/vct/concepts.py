"""Pictures of VCT's concepts."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from probvc.data import Source
from probvc.errors import InputError, need
from probvc.guides.vct import ConceptGuide, VCTGuide
from probvc.inference.arguments import guide_or_run
from probvc.inference.batching import first_images, over_images, spread
from probvc.inference.vct.swaps import swap
from probvc.inference.vct.traversals import traverse
from probvc.metrics.disentanglement import FEWEST_IMAGES, explained_entropy, principal_components, varying_factors
from probvc.models.images import Images, as_images
from probvc.nn.vct.concepts import ConceptTokenizer
from probvc.plots.grids import labelled_grid

EXAMPLES = 256  # images whose concepts a traversal runs through


@guide_or_run
def swap_grid(guide: ConceptGuide, x: Images, donors: Images) -> Image.Image:
    """The paper's Fig. 3: a row of images, a row of donors, and a row for each concept, taken from the donors.

    Args:
        guide: A VCT guide.
        x: Images [n, 3, H, W] in [0, 1].
        donors: One image for each of them, or one for all.

    Returns:
        A Pillow image.
    """
    need(guide, ConceptGuide, "swap_grid needs the guide of a VCT run")
    x, donors = as_images(x, guide), as_images(donors, guide)
    swaps = {f"concept {concept}": swap(guide, x, donors, concept) for concept in range(len(guide.groups()))}
    return labelled_grid({"image": x, "donor": donors.expand_as(x), **swaps})


@torch.no_grad()
def traversal_grid(guide: ConceptGuide, x: Tensor, examples: Tensor) -> Image.Image:
    """The one image `x` beside its reconstruction, and then a row for each concept, as it alone varies."""
    rows = {f"concept {concept}": row for concept, row in enumerate(traverse(guide, x, examples))}
    return labelled_grid({"image, redrawn": torch.cat([x, guide.model.decode(guide.encode(x))]), **rows})


@guide_or_run
@torch.no_grad()
def attention_grid(guide: VCTGuide, x: Images) -> Image.Image:
    """A row for each concept, with the images lit where its tokens look.

    Args:
        guide: A `VCTGuide`.
        x: Images [n, 3, H, W] in [0, 1].

    Returns:
        A Pillow image.
    """
    need(guide, VCTGuide, "attention_grid needs a VCTGuide")
    x = guide.observed_images(x)
    maps = _attention(guide, x) if isinstance(guide.tokenizer, ConceptTokenizer) else _changes(guide, x)
    rows = {"image": x}
    for concept, tokens in enumerate(guide.groups()):
        looks = maps[:, tokens].mean(1, keepdim=True)
        lit = interpolate(looks / looks.amax((2, 3), keepdim=True).clamp(min=1e-9), x.shape[-1])
        rows[f"concept {concept}"] = (0.3 + 0.7 * x) * lit
    return labelled_grid(rows)


def _attention(guide: VCTGuide, x: Tensor) -> Float[Tensor, "n tokens side side"]:
    side = guide.model.config.grid
    return guide.tokenizer.attention(guide.image_tokens(x)).unflatten(-1, (side, side))


def _changes(guide: VCTGuide, x: Tensor) -> Float[Tensor, "n tokens side side"]:
    """For image tokens that have no places: how much each pixel moves as each token goes up and down."""
    model, concepts = guide.model, guide.encode(x)[:, None]
    steps = torch.eye(model.config.concepts).to(x)[..., None] * model.prior.deviation()
    return (model.decode(concepts + steps) - model.decode(concepts - steps)).norm(dim=2)


def plot_factor_matrix(shares: ArrayLike, tokens: Sequence[str], factors: Sequence[str]) -> Figure:
    """The share of each factor's entropy that each token holds, from `shares` [tokens, factors]."""
    figure = Figure(figsize=(2.6 + 0.6 * len(factors), 1.4 + 0.35 * len(tokens)), layout="constrained")
    ax = figure.add_subplot()
    ax.imshow(shares, vmin=0, vmax=1, cmap="Blues", aspect="auto")
    ax.set_xticks(range(len(factors)), factors, rotation=40, ha="right", parse_math=False)
    ax.set_yticks(range(len(tokens)), tokens)
    for (row, column), share in np.ndenumerate(np.asarray(shares)):
        ax.text(column, row, f"{share:.2f}", ha="center", va="center", color="white" if share > 0.5 else "black")
    return figure


@torch.no_grad()
def draw_concepts(guide: VCTGuide, images: Source, folder: Path) -> None:
    """Write the figures that need no labels."""
    model, x = guide.model, first_images(images, 8, guide)
    redrawn = model.image_tokenizer.decode(model.image_tokenizer.encode(x))
    rows = {"image": x, "from image tokens": redrawn, "from concepts": model.decode(guide.encode(x))}
    labelled_grid(rows).save(folder / "reconstructions.png")
    swap_grid(guide, x, x.roll(1, 0)).save(folder / "swaps.png")
    attention_grid(guide, x).save(folder / "attention.png")


def draw_concepts_and_factors(guide: VCTGuide, images: Source, folder: Path) -> None:
    draw_concepts(guide, images, folder)
    _draw_factors(guide, images, folder)


@torch.no_grad()
def draw_latents(guide: ConceptGuide, images: Source, folder: Path) -> None:
    """The figures of a baseline."""
    x = first_images(images, 8, guide)
    labelled_grid({"image": x, "from latents": guide.model.decode(guide.encode(x))}).save(
        folder / "reconstructions.png"
    )
    swap_grid(guide, x, x.roll(1, 0)).save(folder / "swaps.png")
    if guide.groups():
        examples = images.images(spread(len(images), EXAMPLES), x.device)
        traversal_grid(guide, x[:1], examples).save(folder / "traversals.png")
    _draw_factors(guide, images, folder)


def _draw_factors(guide: ConceptGuide, images: Source, folder: Path) -> None:
    try:
        if matrix := factor_matrix(guide, images):
            matrix.savefig(folder / "factors.png")
    except InputError as error:  # training needs no labels, so a mistake in them does not stop it
        logging.getLogger(__name__).warning("no figure of the labels: %s", error)


def factor_matrix(guide: ConceptGuide, images: Source, count: int = 1500) -> Figure | None:
    """The matrix of a sample of the images, if they have factors. It is for people; training never reads it."""
    names = {token: f"concept {at}, token {token}" for at, group in enumerate(guide.groups()) for token in group}
    if images.factors is None or min(count, len(images)) < FEWEST_IMAGES or not names:
        return None
    indices = np.random.default_rng(0).permutation(len(images))[:count].tolist()
    if not (varying := varying_factors(images.factors[indices])).any():
        return None
    tokens = over_images(guide.encode, images, indices, next(guide.parameters()).device, "encoding")
    shares = explained_entropy(principal_components(tokens[:, list(names)].numpy()), images.factors[indices])
    factors = [name for name, varies in zip(images.factor_names, varying, strict=True) if varies]
    return plot_factor_matrix(shares, list(names.values()), factors)
