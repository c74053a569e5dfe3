"""The networks with which VCT finds objects (section 4.3). A token is a place (x, y) and then an appearance.

The decoder and the competing tokenizer see pixels only relative to a token's place (Biza et al., 2023), so what they
learn of an object in one corner holds in every other.
"""

from dataclasses import replace

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, relu

from probvc.config import MaskConfig, VCTConfig
from probvc.nn.networks import ConvEncoder, lattice
from probvc.nn.vct.attention import FeedForward
from probvc.nn.vct.concepts import Concepts, ConceptTokenizer, standardised
from probvc.nn.vct.rotary import spiral, turn

_WAVES = 24
_ACTIVATIONS = 2**21  # pixels are drawn in runs of about so many hidden units, to bound the memory
_HIGHEST = 10.0  # radians in half of the image's side


def pixel_places(side: int, stride: int = 1) -> Float[Tensor, "places 2"]:
    """The (x, y) of every `stride`th pixel's centre, in reading order. The image spans -1 to 1."""
    return lattice(side, torch.empty(0)).view(side, side, 2)[::stride, ::stride].flatten(0, 1)


class PrototypeTokenizer(ConceptTokenizer):
    """The paper's V_T for scenes: the Concept Tokenizer itself. A token's place is the centre of where it looks."""

    places: Tensor

    def __init__(self, config: MaskConfig) -> None:
        grid, hidden = config.grid, config.hidden
        sizes = VCTConfig(image_size=16 * grid, grid=grid, concepts=config.concepts, hidden=hidden, token_width=hidden)
        super().__init__(replace(sizes, encoder_layers=config.iterations, fourier_bands=6), config.width)
        self.backbone = ConvEncoder(config.width, grid, stride=2)
        self.narrow = nn.Linear(hidden, config.token_width)
        self.register_buffer("places", pixel_places(grid), persistent=False)

    def read(self, x: Tensor, backdrop: Tensor, seed_noise: Tensor) -> Float[Tensor, "1 n concepts width"]:
        """Prototypes need no seeds, so there is one start."""
        tokens = self.backbone(x).flatten(2).mT
        return _placed(self.attention(tokens) @ self.places, self.narrow(standardised(self(tokens))))[None]


class CompetingTokenizer(nn.Module):
    """V_T whose tokens start at seeds, and then compete for the image tokens (Locatello et al., 2020)."""

    places: Tensor
    key_waves: Tensor
    value_waves: Tensor

    def __init__(self, config: MaskConfig) -> None:
        super().__init__()
        self.config, width, hidden = config, config.width, config.hidden
        self.stride = stride = max(1, round(config.image_size / config.grid))
        self.grid = (config.image_size - 1) // stride + 1
        self.register_buffer("places", pixel_places(config.image_size, stride), persistent=False)
        self.register_buffer("key_waves", spiral(hidden // 2, _HIGHEST / 2, still=hidden // 4), persistent=False)
        self.register_buffer("value_waves", spiral(hidden // 2, _HIGHEST, still=hidden // 8), persistent=False)

        self.stem = nn.Conv2d(3, width, 2 * stride + 1, stride, stride)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, padding=step, dilation=step) for step in (1, 2))
        self.image_norm, self.offer = nn.LayerNorm(width), nn.Linear(width, 2 * hidden + 1)
        self.prototype = nn.Linear(width, hidden)
        self.norm, self.ask = nn.LayerNorm(hidden), nn.Linear(hidden, hidden + 1)
        self.carry, self.feed_forward = nn.Linear(hidden, hidden), FeedForward(hidden, gated=False)
        self.narrow = nn.Linear(hidden, config.token_width)

    def read(self, x: Tensor, backdrop: Tensor, seed_noise: Tensor) -> Float[Tensor, "starts n concepts width"]:
        """The concepts that each draw of the seeds leads to."""
        tokens = self.image_tokens(x)
        return torch.stack([self(tokens, self.seeds(x, backdrop, draw)) for draw in seed_noise])

    def image_tokens(self, x: Tensor) -> Float[Tensor, "n places width"]:
        maps = self.stem((2 * x - 1).contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            maps = maps + block(relu(maps))
        return relu(self.image_norm(maps.flatten(2).mT))

    def forward(self, tokens: Float[Tensor, "n places width"], seeds: Int[Tensor, "n concepts"]) -> Concepts:
        hidden = self.config.hidden
        keys, values, salience = self.offer(tokens).split([hidden, hidden, 1], -1)
        keys, values = turn(keys, self.places @ self.key_waves), turn(values, self.places @ self.value_waves)
        where, what = self.places[seeds], self.prototype(tokens.take_along_dim(seeds[..., None], 1))
        for _ in range(self.config.iterations):
            queries, focus = self.ask(self.norm(what)).split([hidden, 1], -1)
            match = turn(queries, where @ self.key_waves) @ keys.mT * hidden**-0.5
            distance = (self.places - where[:, :, None]).square().sum(-1) / self.config.reach**2
            share = (match - focus.exp() * distance).softmax(1) * salience.mT.sigmoid() + 1e-6
            weights = share / share.sum(-1, keepdim=True)
            where = weights @ self.places
            what = self.feed_forward(what + 3 * self.carry(turn(weights @ values, -where @ self.value_waves)))
        return _placed(where, self.narrow(standardised(what)))

    @torch.no_grad()
    def seeds(self, x: Tensor, backdrop: Tensor, seed_noise: Float[Tensor, "*n concepts places"]) -> Int[Tensor, "n _"]:
        """Each seed is the place least like the backdrop and the earlier seeds, as in k-means++, but for the noise."""
        tints = _tint(x[..., :: self.stride, :: self.stride].flatten(2).mT)
        points = torch.cat([tints, self.config.reach * self.places.expand(len(x), -1, -1)], -1)
        novelty, seeds = (tints - _tint(backdrop)).square().sum(-1), []
        for draw in seed_noise.unbind(-2):
            # Erode and blur, so that a seed lands inside a region and not on a rim or a speck.
            eroded = -max_pool2d(-novelty.view(-1, 1, self.grid, self.grid), 2, 1, 1)[..., 1:, 1:]
            seeds.append(seed := (avg_pool2d(eroded, 3, 1, 1).flatten(1) * draw.exp()).argmax(1, keepdim=True))
            novelty = novelty.minimum((points - points.take_along_dim(seed[..., None], 1)).square().sum(-1))
        return torch.cat(seeds, 1)


class MaskDecoder(nn.Module):
    """V_D for scenes: a broadcast decoder that draws each token alone, at any places, as colours and alpha logits."""

    def __init__(self, config: MaskConfig) -> None:
        super().__init__()
        self.reach, hidden = config.reach, config.hidden
        self.waves = nn.Parameter(spiral(_WAVES, 1.0))
        self.from_place = nn.Linear(2 * _WAVES, hidden, bias=False)
        looks, wide = config.token_width - 2, 2 * hidden
        self.from_token = nn.Sequential(nn.Linear(looks, wide), nn.ReLU(), nn.Linear(wide, wide))
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 4))

    def forward(
        self, concepts: Float[Tensor, "*n concepts width"], places: Float[Tensor, "pixels 2"]
    ) -> tuple[Float[Tensor, "*n pixels concepts 3"], Float[Tensor, "*n pixels concepts"]]:
        at_once = max(1, _ACTIVATIONS // max(1, concepts[..., 0].numel() * self.from_place.out_features))
        runs = (self._draw(concepts.unsqueeze(-3), some) for some in places.split(at_once))
        colours, logits = zip(*runs, strict=True)
        return torch.cat(colours, -3), torch.cat(logits, -2)

    def _draw(self, concepts: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        offsets = places[:, None] - concepts[..., :2]
        phases = offsets @ (_HIGHEST * self.waves)
        gain, bias = self.from_token(concepts[..., 2:]).chunk(2, -1)
        drawn = self.rest(torch.addcmul(bias, 1 + gain, self.from_place(torch.cat([phases.sin(), phases.cos()], -1))))
        return 0.3 + 0.5 * drawn[..., :3], 2 * drawn[..., 3] - offsets.square().sum(-1) / self.reach**2


def _placed(where: Float[Tensor, "n concepts 2"], concepts: Concepts) -> Concepts:
    return torch.cat([where + 0.05 * concepts[..., :2], concepts[..., 2:]], -1)


def _tint(colours: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 6"]:
    """Colours in a space where shade counts for little."""
    colours = colours.clamp(min=0)
    return torch.cat([colours / (colours.amax(-1, keepdim=True) + 0.05), colours / 4], -1)
