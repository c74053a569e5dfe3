"""One sweep of all the moves. Each leaves the target as it is, so the sweep does too."""

import itertools
from collections.abc import Callable
from functools import partial

import torch

from probvc.inference.rich.sampling import nodes
from probvc.inference.rich.sampling.hamiltonian import Hamiltonian
from probvc.inference.rich.sampling.regrouping import Regrouping
from probvc.inference.rich.sampling.target import State, Target

_REGROUPINGS = 2  # in a sweep
_REGROWTHS = 4  # further ones in a sweep, if every pixel is hidden


class Kernel:
    """Each move calls the model once for all chains. They share its level or site, and each chooses its own node."""

    def __init__(self, target: Target) -> None:
        self.target, self.hamiltonian = target, Hamiltonian(target)
        self.regroupings = [Regrouping(target)] * _REGROUPINGS if Regrouping.suits(target) else []
        levels, presences = target.model.levels, {f"{level.name}_pres" for level in target.model.levels}
        # Whole objects may lie where much is hidden, and only the prior can propose them.
        hidden = 0.0 if target.visible is None else 1 - float(target.visible.float().mean((1, 2, 3)).min())
        self.regrowths = 1 + round(_REGROWTHS * hidden)
        self.levels = itertools.cycle(levels)
        # These take turns, one to a sweep.
        others: list[Callable[..., State]] = [
            *(partial(nodes.replace, name=name) for name in target.free if name not in presences),
            *(partial(nodes.regrow, level=level) for level in levels),
        ]
        self.others, self.turned = itertools.cycle(others), itertools.cycle([*levels, *[None] * 2 * len(levels)])

    def __call__(self, state: State, adapt: bool = False) -> State:
        target = self.target
        # The guide's proposals take three times as long. Among tiles, the prior's are seldom any good.
        guided = (torch.rand(2) < (0.8 if target.model.config.tiled else 0.15)).tolist()
        state = nodes.birth_or_death(target, state, next(self.levels), guided[0])
        for _ in range(self.regrowths):
            state = nodes.regrow(target, state, target.model.levels[0], guided=False)
        state = next(self.others)(target, state, guided=guided[1])
        if level := next(self.turned):
            state = nodes.turn(target, state, level)
        for regroup in self.regroupings:
            state = regroup(state)
        return self.hamiltonian(state, adapt)
