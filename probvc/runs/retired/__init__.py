"""What opens and applies stored runs whose guide is no longer trained. Only the loader imports it."""

from typing import cast

from probvc.guides.rich import RICHGuide
from probvc.guides.rich.pixels import PixelEncoder
from probvc.guides.rich.tree import TreeEncoder
from probvc.guides.rich.tree.parents import ParentHead
from probvc.nn.networks import mlp
from probvc.nn.rich.tiles import Tiles
from probvc.runs.retired.matching.encoder import MatchingEncoder
from probvc.runs.retired.tree import Format2Parts
from probvc.runs.retired.voting import VotingEncoder
from probvc.runs.retired.voting.merging import LARGEST


def restore(guide: RICHGuide) -> None:
    """Give `guide` and its model the modules that their config names. A caller's own encoder stays."""
    model, encoder, like = guide.model, guide.encoder, next(guide.parameters())
    if model.config.voting and model.config.tiled:
        model.levels[0].cells = Tiles(largest=LARGEST)
        if type(encoder) is PixelEncoder:
            guide.encoder = VotingEncoder(model.config).to(like)
    if model.config.retired == "tree" and isinstance(encoder, TreeEncoder):
        encoder.parts = Format2Parts(model.config).to(like)
        for head in encoder.parents:
            cast(ParentHead, head).bonus = 1.5
    if model.config.retired == "matching":
        for level in model.levels[1:]:  # a network reads the parent's z_what, where today's model has layouts
            level.net = mlp(model.config.what_dim, 128, level.priors * sum(level.sizes)).to(like)
        if type(encoder) is TreeEncoder:
            guide.encoder = MatchingEncoder(model.config).to(like)
