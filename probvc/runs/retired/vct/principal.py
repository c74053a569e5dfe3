"""The networks of `unmixed` with two further changes of coordinates: to a subject's offset, and to its pose."""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.config import VCTConfig
from probvc.nn.networks import shrink
from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.image_tokenizers import Images, Tokens
from probvc.runs.retired.vct.centring import Centring, OffsetSlots, shifted
from probvc.runs.retired.vct.pose import PoseReader, PoseSurface
from probvc.runs.retired.vct.unmixed import GatedDetokenizer, PrincipalComponents, UnmixedTokenizer


class CentredComponents(PrincipalComponents):
    """Where the images are centred first, the offset takes the last two places of the token."""

    def __init__(self, side: int) -> None:
        super().__init__(side)
        self.centring = Centring()

    def encode(self, x: Images) -> Tokens:
        x, offsets = self.centring(shrink(x, self.side))
        tokens = super().encode(x)
        return torch.cat([tokens[..., :-2], offsets[:, None]], -1) if self.centring.in_use else tokens

    def restore(self, tokens: Tokens) -> Images:
        image = super().restore(tokens)
        return shifted(image, tokens[:, 0, -2:]) if self.centring.in_use else image


class PosedTokenizer(UnmixedTokenizer):
    def __init__(self, config: VCTConfig) -> None:
        super().__init__(config.concepts, config.width, config.grid, config.hidden)
        self.pose, self.surface, self.offset = PoseReader(config.concepts), PoseSurface(config.concepts), OffsetSlots()

    def forward(self, tokens: Tokens) -> Concepts:
        codes = super().forward(tokens)[..., 0]
        if self.surface.in_use:
            codes = self.surface.separate(codes, self.pose(codes))
        return self.offset.put(codes, tokens[:, 0, -2:])[..., None]


class PosedDetokenizer(GatedDetokenizer):
    def __init__(self, config: VCTConfig, outputs: int) -> None:
        super().__init__(config.concepts, config.width, outputs)
        self.offset, self.surface = OffsetSlots(), PoseSurface(config.concepts)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n 1 outputs"]:
        codes, offsets = self.offset.take(concepts.flatten(1))
        tokens = super().forward(self.surface.combine(codes))
        return tokens if offsets is None else torch.cat([tokens[..., :-2], offsets[:, None]], -1)
