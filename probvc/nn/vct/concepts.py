"""VCT's two transformers: from image tokens to concept tokens (V_T, section 3.2), and back (V_D, section 3.3)."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from probvc.config import VCTConfig
from probvc.nn.networks import BroadcastDecoder, halved, lattice
from probvc.nn.vct.attention import Block, FeedForward
from probvc.nn.vct.image_tokenizers import Tokens

Concepts = Float[Tensor, "n concepts width"]

_WAVES = 16  # hidden units of each token's lift


class ConceptTokenizer(nn.Module):
    """Each of the `prototypes` queries the image, layer by layer, and never sees another prototype."""

    fourier: Tensor

    def __init__(self, config: VCTConfig, features: int) -> None:
        super().__init__()
        hidden, gated = config.hidden, config.gated
        self.prototypes = nn.Parameter(torch.randn(config.concepts, hidden))
        self.embedding = nn.Linear(features, hidden)
        self.register_buffer("fourier", fourier_features(config.grid, config.fourier_bands), persistent=False)
        self.positions = None if config.fourier_bands else _learned_positions(config.grid, hidden, 0.5)
        context = hidden + self.fourier.shape[-1]

        between = range(config.encoder_layers - 1)
        self.local = nn.Identity() if config.heads else FeedForward(context, gated)
        self.among_tokens = nn.ModuleList(Block(context, config.heads, gated) for _ in between if config.heads)
        last = Readout(config, context) if config.narrow else _cross_attention(config, context)
        self.cross = nn.ModuleList([*(_cross_attention(config, context) for _ in between), last])
        mixed = self.cross[: len(self.cross) - config.narrow] if config.concept_attention else ()
        self.among_concepts = nn.ModuleList(Block(hidden, 1, gated) for _ in mixed)

    def forward(self, tokens: Tokens) -> Concepts:
        with halved(self, tokens):
            *_, (_, _, concepts) = self._layers(tokens)
        return concepts.to(tokens.dtype)

    def attention(self, tokens: Tokens) -> Float[Tensor, "n concepts tokens"]:
        """Where each concept looks, averaged over the layers."""
        layers = zip(self.cross, self._layers(tokens), strict=True)
        maps = [cast(Block, block).weights(queries, context) for block, (queries, context, _) in layers]
        return torch.stack(maps).mean(0).flatten(1, -2)

    def _layers(self, tokens: Tokens) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each layer's queries, the image that they read, and what they become."""
        image, queries = self._embedded(tokens), self.prototypes
        context = standardised(image)
        for layer, cross in enumerate(self.cross):
            if layer and self.among_tokens:
                image = self.among_tokens[layer - 1](image)
                context = standardised(image)
            concepts = cross(queries, context)
            if layer < len(self.among_concepts):  # the ablation that lets concepts mix
                concepts = self.among_concepts[layer](concepts.flatten(1, -2)).view_as(concepts)
            yield queries, context, concepts
            queries = concepts

    def _embedded(self, tokens: Tokens) -> Tensor:
        return self._placed(self.embedding(tokens))

    def _placed(self, image: Tensor) -> Tensor:
        if self.positions is None:
            return self.local(torch.cat([image, self.fourier.to(image).expand(*image.shape[:-1], -1)], -1))
        return self.local(image + self.positions.to(image))


class Readout(nn.Module):
    """The last cross-attention of a narrow token: a weighted mean of the image, and a few numbers read from that.

    Each prototype has its own readout. Through a shared one, those that look in one place would answer alike.
    """

    def __init__(self, config: VCTConfig, context: int) -> None:
        super().__init__()
        self.match = nn.Identity() if context == config.hidden else nn.Linear(config.hidden, context, bias=False)
        self.weight = nn.Parameter(torch.randn(config.concepts, config.token_width, context) / math.sqrt(context))
        self.bias = nn.Parameter(torch.zeros(config.concepts, config.token_width))

    def forward(self, queries: Tensor, context: Tensor) -> Concepts:
        queries, context = queries.to(self.bias), context.to(self.bias)
        with torch.autocast(context.device.type, enabled=False):  # a token is finer than half precision
            values = (context @ self.weight.flatten(0, 1).T).unflatten(-1, self.bias.shape)
            return 2 * (self.weights(queries, context).mT[..., None] * values).sum(1) + self.bias

    def weights(self, queries: Tensor, context: Tensor) -> Float[Tensor, "n concepts tokens"]:
        return (context @ self.match(queries).mT / math.sqrt(context.shape[-1])).softmax(1).mT


class Lift(nn.Module):
    """Widens each narrow token by a small network of its own, whose hidden units are sines."""

    def __init__(self, config: VCTConfig, waves: int = _WAVES) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(torch.randn(config.concepts, config.token_width, waves))
        self.phases = nn.Parameter(2 * torch.randn(config.concepts, 1, waves))
        self.mix = nn.Parameter(torch.randn(config.concepts, waves, config.hidden) / math.sqrt(waves))

    def forward(self, concepts: Concepts) -> Float[Tensor, "n concepts hidden"]:
        waves = torch.baddbmm(self.phases, concepts.transpose(0, 1), self.frequencies).sin()
        return (waves @ self.mix).transpose(0, 1)


class ConceptDetokenizer(nn.Module):
    """One learned query for each image token reads the concepts, and predicts that token."""

    def __init__(self, config: VCTConfig, outputs: int) -> None:
        super().__init__()
        self.kind, hidden, gated = config.detokenizer, config.hidden, config.gated
        self.lift = Lift(config) if config.narrow else None
        self.identities = nn.Parameter(0.5 * torch.randn(config.concepts, hidden)) if config.concept_positions else None
        if self.kind == "cnn":
            self.cnn = nn.Sequential(
                BroadcastDecoder(config.concepts * hidden, 2 * hidden, hidden, config.grid, frequencies=2),
                *(layer for _ in range(2) for layer in (nn.ReLU(), nn.Conv2d(hidden, hidden, 3, padding=1))),
            )
        else:
            layers, mixing = range(config.decoder_layers), bool(config.heads) and self.kind == "concept"
            self.queries = _learned_positions(config.grid, hidden, 1.0)
            self.blocks = nn.ModuleList(_cross_attention(config, hidden) for _ in layers)
            self.among_queries = nn.ModuleList(Block(hidden, config.heads, gated) for _ in layers if mixing)
            self.among_concepts = nn.ModuleList(Block(hidden, config.heads, gated) for _ in layers[1:] if mixing)
        self.output = nn.Linear(hidden, outputs)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n tokens outputs"]:
        lifted = concepts if self.lift is None else self.lift(concepts)
        context = lifted if self.identities is None else lifted + self.identities
        with halved(self, concepts) as dtype:
            return self.output(self._read(lifted, context.to(dtype).contiguous())).to(concepts.dtype)

    def _read(self, lifted: Tensor, context: Tensor) -> Float[Tensor, "n tokens hidden"]:
        if self.kind == "cnn":
            return self.cnn(context.flatten(1)).flatten(2).mT

        queries: Tensor = self.queries.to(context).expand(len(context), -1, -1)
        if self.lift is not None:  # as in a broadcast decoder, so that a shift of the queries can move a shape
            queries = queries + (lifted.sum(1, keepdim=True) / math.sqrt(lifted.shape[1])).to(context)
        if self.kind == "transformer":
            return nn.Sequential(*self.blocks)(torch.cat([context, queries], 1))[:, context.shape[1] :]

        for layer, cross in enumerate(self.blocks):
            if layer and self.among_concepts:
                context = self.among_concepts[layer - 1](context)
            queries = cross(queries, context if self.lift is not None else standardised(context))
            if self.among_queries:
                queries = self.among_queries[layer](queries)
        return queries


def standardised(rows: Tensor) -> Tensor:
    return layer_norm(rows, rows.shape[-1:])


def fourier_features(grid: int, bands: int) -> Float[Tensor, "grid*grid features"]:
    """Each coordinate from -1 to 1, and its sines and cosines (Jaegle et al., 2021); nothing without any `bands`."""
    places = lattice(grid, torch.empty(0)) * grid / max(1, grid - 1)
    phases = (math.pi * places[..., None] * torch.linspace(1, 5, bands)).flatten(1)
    return torch.cat([places, phases.sin(), phases.cos()], -1) if bands else phases


def _cross_attention(config: VCTConfig, context: int) -> Block:
    return Block(config.hidden, 1, config.gated, context, config.query_width or None)


def _learned_positions(grid: int, hidden: int, scale: float) -> nn.Parameter:
    """A vector for each place. They start partly linear in x and y, so that a place can be read off their average."""
    linear = lattice(grid, torch.empty(0)) @ torch.randn(2, hidden)
    return nn.Parameter(scale * (linear + 0.5 * torch.randn(grid**2, hidden)))
