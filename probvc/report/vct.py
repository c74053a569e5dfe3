"""What a report shows of VCT. A page cannot run the decoder, so every swap that it offers is drawn in advance."""

from typing import Any

import torch

from probvc.data import Source
from probvc.guides.vct import ConceptGuide, MaskGuide
from probvc.inference.batching import first_images
from probvc.inference.vct.swaps import mix, tokens_of
from probvc.plots.grids import to_picture
from probvc.plots.vct.concepts import factor_matrix
from probvc.plots.vct.masks import token_grid
from probvc.report.embedding import data_url

_SHOWN = 6
_MOST_COMBINED = 6  # with more concepts than this there are too many subsets, and they are swapped one at a time


def concept_sections(guide: ConceptGuide, images: Source, count: int) -> dict[str, Any]:
    return _swaps(guide, images, count) | {"matrix": factor_matrix(guide, images, count)}


def mask_sections(guide: MaskGuide, images: Source, count: int) -> dict[str, Any]:
    return _swaps(guide, images, count) | {"tokens": token_grid(guide, first_images(images, min(8, count), guide))}


def _swaps(guide: ConceptGuide, images: Source, count: int) -> dict[str, Any]:
    """`strips[image][donor]` has a picture for each of the `subsets` of concepts, side by side."""
    concepts, x = range(len(guide.groups())), first_images(images, min(_SHOWN, count), guide)
    subsets: list[list[int]] = [[]]
    for concept in concepts:
        subsets += [[*each, concept] for each in subsets] if len(concepts) <= _MOST_COMBINED else [[concept]]
    tokens = guide.encode(x).split(1)

    def strip(own: torch.Tensor, donor: torch.Tensor) -> str:
        drawn = guide.model.decode(torch.cat([mix(own, donor, tokens_of(guide, subset)) for subset in subsets]))
        return data_url(to_picture(torch.cat(list(drawn), -1)), lossy=True)

    return {
        "pictures": [(images.name(index), to_picture(image)) for index, image in enumerate(x)],
        "concepts": concepts,
        "swaps": {"subsets": subsets, "strips": [[strip(own, donor) for donor in tokens] for own in tokens]},
    }
