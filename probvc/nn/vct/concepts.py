"""VCT's two transformers: from image tokens to concept tokens (V_T, section 3.2), and back (V_D, section 3.3)."""

import math
from collections.abc import Iterator
from typing import cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from probvc.config import VCTConfig
from probvc.nn.networks import BroadcastDecoder, lattice
from probvc.nn.vct.attention import Block, FeedForward
from probvc.nn.vct.image_tokenizers import Tokens

Concepts = Float[Tensor, "n concepts width"]
Codes = Float[Tensor, "n count"]  # tokens that are one number each


class ConceptTokenizer(nn.Module):
    """Each prototype queries the image, layer by layer, and never sees another prototype.

    `prototypes` is [streams, concepts per stream, hidden]. Each row of it queries its own stream of the image.
    """

    usable: Tensor
    fourier: Tensor
    gain: Tensor
    """Scales each token. Training turns a redundant one down to 0."""

    def __init__(self, config: VCTConfig, streams: tuple[int, ...]) -> None:
        super().__init__()
        self.streams, hidden, gated = streams, config.hidden, config.gated
        self.prototypes = nn.Parameter(torch.randn(len(streams), config.concepts // len(streams), hidden))
        self.register_buffer("usable", usable_coordinates(config, len(streams)), persistent=False)
        self.register_buffer("gain", torch.ones(config.concepts, 1))

        self.embeddings = nn.ModuleList(nn.Identity() if n == hidden else nn.Linear(n, hidden) for n in streams)
        self.register_buffer("fourier", _fourier_features(config), persistent=False)
        self.positions = None if config.fourier_bands else _learned_positions(config.grid, hidden, 0.7)
        context = hidden + self.fourier.shape[-1]

        between = range(config.encoder_layers - 1)
        self.local = nn.Identity() if config.heads else FeedForward(context, gated)
        self.among_tokens = nn.ModuleList(Block(context, config.heads, gated) for _ in between if config.heads)
        self.cross = nn.ModuleList(_cross_attention(config, context) for _ in range(config.encoder_layers))
        self.among_concepts = nn.ModuleList(Block(hidden, 1, gated) for _ in self.cross if config.concept_attention)
        narrows = config.token_width != hidden
        self.narrow: nn.Module | None = nn.Linear(hidden, config.token_width) if narrows else None

    def forward(self, tokens: Tokens) -> Concepts:
        *_, (_, _, concepts) = self._layers(tokens)
        concepts = concepts.flatten(1, 2)
        if self.narrow is not None:
            concepts = self.narrow(_standardised(concepts)) * self.usable
        return concepts * self.gain

    def attention(self, tokens: Tokens) -> Float[Tensor, "n concepts tokens"]:
        """Where each concept looks, averaged over the layers."""
        layers = zip(self.cross, self._layers(tokens), strict=True)
        maps = [cast(Block, block).weights(queries, context) for block, (queries, context, _) in layers]
        return torch.stack(maps).mean(0).flatten(1, 2)

    def _layers(self, tokens: Tokens) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each layer's queries, the image that they read, and what they become."""
        image, queries = self._embedded(tokens), self.prototypes
        context = _standardised(image)
        for layer, cross in enumerate(self.cross):
            if layer and self.among_tokens:
                image = self.among_tokens[layer - 1](image)
                context = _standardised(image)
            concepts = cross(queries, context)
            if self.among_concepts:  # the ablation that lets concepts mix
                concepts = self.among_concepts[layer](concepts.flatten(1, 2)).view_as(concepts)
            yield queries, context, concepts
            queries = concepts

    def _embedded(self, tokens: Tokens) -> Float[Tensor, "n streams tokens context"]:
        streams = tokens.split(self.streams, -1)
        image = torch.stack([embed(stream) for embed, stream in zip(self.embeddings, streams, strict=True)], 1)
        if self.positions is None:
            return self.local(torch.cat([image, self.fourier.expand(*image.shape[:2], -1, -1)], -1))
        return self.local(image + self.positions)


class Lift(nn.Module):
    """Widens each concept token by a small network of its own, whose hidden units are sines."""

    usable: Tensor

    def __init__(self, config: VCTConfig, streams: int) -> None:
        super().__init__()
        count, hidden = config.concepts, config.hidden
        self.register_buffer("usable", usable_coordinates(config, streams), persistent=False)
        self.frequencies = nn.Parameter(torch.randn(count, config.token_width, hidden))
        self.phases = nn.Parameter(2 * torch.randn(count, 1, hidden))
        self.mix = nn.Parameter(torch.randn(count, hidden, hidden) / math.sqrt(hidden))

    def forward(self, concepts: Concepts) -> Float[Tensor, "n concepts hidden"]:
        waves = torch.baddbmm(self.phases, (concepts * self.usable).transpose(0, 1), self.frequencies).sin()
        return (waves @ self.mix).transpose(0, 1)


class ConceptDetokenizer(nn.Module):
    """One learned query for each image token reads the concepts, and predicts that token."""

    def __init__(self, config: VCTConfig, streams: int, outputs: int) -> None:
        super().__init__()
        self.kind, hidden, gated = config.detokenizer, config.hidden, config.gated
        self.lift = Lift(config, streams) if config.token_width != hidden else None
        self.identities = nn.Parameter(0.5 * torch.randn(config.concepts, hidden)) if config.concept_positions else None
        if self.kind == "cnn":
            self.cnn = nn.Sequential(
                BroadcastDecoder(config.concepts * hidden, 2 * hidden, hidden, config.grid, frequencies=2),
                *(layer for _ in range(2) for layer in (nn.ReLU(), nn.Conv2d(hidden, hidden, 3, padding=1))),
            )
        else:
            layers, mixing = range(config.decoder_layers), bool(config.heads) and self.kind == "concept"
            self.queries = (
                nn.Parameter(torch.randn(config.grid**2, hidden))
                if config.as_published
                else _learned_positions(config.grid, hidden, 1.0)
            )
            self.blocks = nn.ModuleList(_cross_attention(config, hidden) for _ in layers)
            self.among_queries = nn.ModuleList(Block(hidden, config.heads, gated) for _ in layers if mixing)
            self.among_concepts = nn.ModuleList(Block(hidden, config.heads, gated) for _ in layers[1:] if mixing)
        self.output = nn.Linear(hidden, outputs)

    def forward(self, concepts: Concepts) -> Float[Tensor, "n tokens outputs"]:
        lifted = concepts if self.lift is None else self.lift(concepts)
        context = lifted if self.identities is None else lifted + self.identities
        if self.kind == "cnn":
            return self.output(self.cnn(context.flatten(1)).flatten(2).mT)

        queries: Tensor = self.queries.expand(len(concepts), -1, -1)
        if self.lift is not None:  # as in a broadcast decoder, so that a shift of the queries can move a shape
            queries = queries + lifted.sum(1, keepdim=True) / math.sqrt(lifted.shape[1])
        if self.kind == "transformer":
            return self.output(nn.Sequential(*self.blocks)(torch.cat([context, queries], 1))[:, context.shape[1] :])

        for layer, cross in enumerate(self.blocks):
            if layer and self.among_concepts:
                context = self.among_concepts[layer - 1](context)
            queries = cross(queries, context if self.lift is not None else _standardised(context))
            if self.among_queries:
                queries = self.among_queries[layer](queries)
        return self.output(queries)


def usable_coordinates(config: VCTConfig, streams: int) -> Bool[Tensor, "concepts width"]:
    """A hue needs a plane, but a token of outlines that had one would hold two factors in it, so it gets a line."""
    usable = torch.ones(streams, config.concepts // streams, config.token_width, dtype=torch.bool)
    usable[1:, :, 1:] = False
    return usable.flatten(0, 1)


def _cross_attention(config: VCTConfig, context: int) -> Block:
    return Block(config.hidden, 1, config.gated, context, config.hidden // 2 if config.as_published else None)


def _standardised(rows: Tensor) -> Tensor:
    return layer_norm(rows, rows.shape[-1:])


def _learned_positions(grid: int, hidden: int, scale: float) -> nn.Parameter:
    """A vector for each place. They start nearly linear in x and y, so that a place can be read off their average."""
    linear = lattice(grid, torch.empty(0)) @ torch.randn(2, hidden)
    return nn.Parameter(scale * (linear + 0.17 * torch.randn(grid**2, hidden)))


def _fourier_features(config: VCTConfig) -> Float[Tensor, "grid*grid features"]:
    """Each coordinate, with its sine and cosine at some frequencies (Jaegle et al., 2021); nothing without any."""
    grid, bands = config.grid, config.fourier_bands
    places, highest = lattice(grid, torch.empty(0)), grid / 2
    if config.as_published:  # the outermost tokens lie at -1 and 1
        places, highest = places * grid / max(1, grid - 1), 5
    phases = (math.pi * places[..., None] * torch.linspace(1, highest, bands)).flatten(1)
    return torch.cat([places, phases.sin(), phases.cos()], -1) if bands else phases
