"""Moves on single nodes: birth and death, a new subtree, a new template or other latent, and a turn."""

import math
from typing import cast

import torch
from pyro.distributions import Categorical
from torch import Tensor
from torch.nn.functional import one_hot

from probvc.inference.rich.sampling.target import Sites, State, Target, metropolis, padded, where
from probvc.models.rich import Level
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.tiles import Tiles

_FLOOR = 1e-3  # the weight of a tile about which the guide has no doubt; that of an even chance is 1/4
_COMPANY = 2  # the most further tiles that are born or die with one
_TURNS = 1.0, 1 / 2, 1 / 3, 1 / 4  # of a whole one


def birth_or_death(target: Target, state: State, level: Level, guided: bool) -> State:
    """Flip a node's presence. One that is born draws its subtree from the guide, or else from the prior.

    Among tiles some neighbours may flip with it, which splits a node, merges two, or hands one to another cell.
    """
    name = f"{level.name}_pres"
    if name not in target.free:
        return state
    nodes = _doubtful_tiles(target, level) if isinstance(level.cells, Tiles) else _one_of(state.alive[name])
    flipped = {name: where(nodes, 1 - state.values[name], state.values[name])}
    return _redraw(target, state, {site: nodes for site in target.subtree(level) if site != name}, guided, flipped)


def regrow(target: Target, state: State, level: Level, guided: bool) -> State:
    """Draw one node's presence and its whole subtree afresh. Of tiles, which are many, a random share do so."""
    sites = target.subtree(level)
    if not sites:
        return state
    alive = state.alive.get(f"{level.name}_pres", state.alive[sites[0]])
    nodes = _one_of(alive)
    if isinstance(level.cells, Tiles):
        share = alive.shape[level.dim] ** -torch.rand_like(state.log_density)
        nodes |= torch.rand(alive.shape, device=alive.device) < padded(share, alive)
    return _redraw(target, state, dict.fromkeys(sites, nodes), guided)


def replace(target: Target, state: State, name: str, guided: bool) -> State:
    """Draw the latent `name` of one node afresh, such as its template, and keep the others."""
    return _redraw(target, state, {name: _one_of(state.alive[name])}, guided)


def turn(target: Target, state: State, level: Level) -> State:
    """Turn one node by a whole turn, or by a share of one under which it may look the same."""
    name = f"{level.name}_pose"
    if name not in target.free or not isinstance(level.cells, Cells):
        return state
    pose = state.values[name].clone()
    angles = 2 * math.pi * pose.new_tensor([*_TURNS, *(-each for each in _TURNS)])
    pose[..., 3] += _one_of(state.alive[name]) * angles[torch.randint(len(angles), pose.shape[:-1])]
    return metropolis(state, target(state.values | {name: pose}))


def _redraw(target: Target, state: State, nodes: Sites, guided: bool, changed: Sites | None = None) -> State:
    """Propose the `changed` values, and fresh draws for these `nodes` of each site. So does the way back."""
    values = state.values | (changed or {})
    from_guide = {name: each for name, each in nodes.items() if guided and name in target.guided}
    from_prior = {name: each for name, each in nodes.items() if name not in from_guide}
    log_odds = state.log_prob_of(from_prior)
    if from_guide:
        drawn = target.guide(values, from_guide)
        values |= drawn.values
        log_odds += target.guide(state.values).log_prob_of(from_guide) - drawn.log_prob_of(from_guide)
    proposed = target(values, from_prior)
    return metropolis(state, proposed, log_odds - proposed.log_prob_of(from_prior))


def _one_of(nodes: Tensor) -> Tensor:
    """In each chain, one of the `nodes` that are true, if any is."""
    lots = (torch.rand(nodes.shape, device=nodes.device) + nodes).flatten(2)
    return one_hot(lots.argmax(2), lots.shape[2]).view_as(nodes).bool() & nodes


def _doubtful_tiles(target: Target, level: Level) -> Tensor:
    """A tile, and perhaps some near it: mostly ones that the guide is unsure of. No chain's state has a say."""
    name, tiles = f"{level.name}_pres", cast(Tiles, level.cells_over(target.shape))
    probs = target.guided.get(name, target.free[name])["fn"].probs.flatten(2)
    weight, centres = probs * (1 - probs) + _FLOOR * (probs + 0.1), tiles.centres(probs)
    first = Categorical(weight).sample()
    nearness = torch.exp(-0.5 * (centres - centres[first][..., None, :]).square().sum(-1) / tiles.stride**2)
    others = Categorical((weight + probs) * nearness).sample((_COMPANY,))
    chosen = torch.cat([first[None], others.where(torch.rand(others.shape, device=first.device) < 0.5, first)])
    return one_hot(chosen, len(centres)).any(0).bool()[(..., *[None] * tiles.below)]
