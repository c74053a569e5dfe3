"""One sweep of all the moves. Each leaves the target as it is, so the sweep does too."""

import torch

from probvc.inference.rich.sampling import nodes
from probvc.inference.rich.sampling.hamiltonian import Hamiltonian
from probvc.inference.rich.sampling.regrouping import Regrouping
from probvc.inference.rich.sampling.target import State, Target

_REGROUPINGS = 2


class Kernel:
    """A move's level, site and kind of proposal are drawn for all chains together, and its node for each alone."""

    def __init__(self, target: Target) -> None:
        self.target, self.hamiltonian = target, Hamiltonian(target)
        self.regroupings = [Regrouping(target)] * _REGROUPINGS if Regrouping.suits(target) else []
        presences = {f"{level.name}_pres" for level in target.model.levels}
        self.sites = [name for name in target.free if name not in presences]
        self.sweeps = 0

    def __call__(self, state: State, adapt: bool = False) -> State:
        target, levels = self.target, self.target.model.levels
        self.sweeps += 1
        # The guide's proposals take three times as long. Among tiles, the prior's are seldom any good.
        guided = torch.rand(len(levels) + 2) < (0.8 if target.model.config.tiled else 0.1)
        for level, from_guide in zip(levels, guided.tolist(), strict=False):
            state = nodes.birth_or_death(target, state, level, from_guide)
        state = nodes.regrow(target, state, levels[0], guided=False)
        state = nodes.regrow(target, state, levels[self.sweeps % len(levels)], bool(guided[-2]))
        if self.sites:
            state = nodes.replace(target, state, self.sites[self.sweeps % len(self.sites)], bool(guided[-1]))
        if self.sweeps % 3 == 0:
            state = nodes.turn(target, state, levels[self.sweeps // 3 % len(levels)])
        for regroup in self.regroupings:
            state = regroup(state)
        return self.hamiltonian(state, adapt)
