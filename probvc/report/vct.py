"""What a report shows of VCT. A page cannot run the decoder, so every swap that it offers is drawn in advance."""

from typing import Any

import torch

from probvc.data import Source
from probvc.inference.vct.swaps import mix, tokens_of
from probvc.plots.grids import to_picture
from probvc.plots.vct.concepts import factor_matrix
from probvc.plots.vct.masks import token_grid
from probvc.report.embedding import data_url
from probvc.training.run import Run

_SHOWN = 6
_MOST_COMBINED = 6  # with more concepts than this there are too many subsets, and they are swapped one at a time


def concept_sections(run: Run, images: Source, count: int) -> dict[str, Any]:
    return _swaps(run, images, count) | {"matrix": factor_matrix(run.guide, images, count)}


def mask_sections(run: Run, images: Source, count: int) -> dict[str, Any]:
    x = images.images(range(min(8, count)), next(run.guide.parameters()).device)
    return _swaps(run, images, count) | {"tokens": token_grid(run.guide, x)}


def _swaps(run: Run, images: Source, count: int) -> dict[str, Any]:
    """`strips[image][donor]` has a picture for each of the `subsets` of concepts, side by side."""
    guide, concepts = run.guide, range(len(run.guide.groups()))
    x = images.images(range(min(_SHOWN, count)), next(guide.parameters()).device)
    subsets: list[list[int]] = [[]]
    for concept in concepts:
        subsets += [[*each, concept] for each in subsets] if len(concepts) <= _MOST_COMBINED else [[concept]]
    tokens = guide.encode(x).split(1)

    def strip(own: torch.Tensor, donor: torch.Tensor) -> str:
        drawn = run.model.decode(torch.cat([mix(own, donor, tokens_of(guide, subset)) for subset in subsets]))
        return data_url(to_picture(torch.cat(list(drawn), -1)), lossy=True)

    return {
        "pictures": [(images.name(index), to_picture(image)) for index, image in enumerate(x)],
        "concepts": concepts,
        "swaps": {"subsets": subsets, "strips": [[strip(own, donor) for donor in tokens] for own in tokens]},
    }
