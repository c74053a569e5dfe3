"""Hamiltonian Monte Carlo on all continuous latents at once, under the present structure.

Pyro's own kernel accepts or rejects a whole batch together, and has no place for absent nodes.
"""

import torch
from torch import Tensor
from torch.distributions import biject_to

from probvc.inference.rich.sampling.target import Sites, State, Target, acceptance, metropolis, padded, total, where

_LEAPS = 3
_ACCEPTANCE = 0.7  # at which the step size is aimed
_PACE = 0.3  # of the running mean of each squared gradient ...
_OUTLIER = 10  # ... in which a node that is far from its place counts for at most so many times the mean


class Hamiltonian:
    """Each coordinate's mass is its mean squared gradient over an image's nodes, which estimates the curvature."""

    def __init__(self, target: Target) -> None:
        self.target, self.step = target, target.x.new_full((1, len(target.x)), 0.4)
        discrete = {f"{level.name}_{site}" for level in target.model.levels for site in ("pres", "addr")}
        discrete |= {"background_addr", "background_switch"}
        supports = {name: site["fn"].support for name, site in target.free.items() if name not in discrete}
        self.transforms = {name: biject_to(each) for name, each in supports.items() if not each.is_discrete}
        self.mass: Sites = {}

    def __call__(self, state: State, adapt: bool = False) -> State:
        if not self.transforms:
            return state
        position = {name: transform.inv(state.values[name]) for name, transform in self.transforms.items()}
        _, log_volume, force = self._at(state, position)
        if adapt or not self.mass:
            self.mass = {name: self._mass(name, force[name], state.alive[name]) for name in force}
        # Steps of random length suit nodes that are stiffer, or slacker, than the rest.
        step = self.step * (0.25 + torch.rand_like(state.log_density).to(self.step))
        steps = {
            name: padded(step, mass) * padded(state.alive[name], mass) / mass.sqrt() for name, mass in self.mass.items()
        }
        momentum = {name: torch.randn_like(each) for name, each in position.items()}
        log_odds = _kinetic_energy(momentum) - log_volume
        for _ in range(_LEAPS):
            momentum = {name: momentum[name] + steps[name] * force[name] / 2 for name in force}
            position = {name: position[name] + steps[name] * momentum[name] for name in force}
            proposed, log_volume, force = self._at(state, position)
            momentum = {name: momentum[name] + steps[name] * force[name] / 2 for name in force}
        log_odds -= _kinetic_energy(momentum) - log_volume
        if adapt:
            self.step *= (0.7 * (acceptance(state, proposed, log_odds).mean(0).to(step) - _ACCEPTANCE)).exp()
        return metropolis(state, proposed, log_odds)

    def _at(self, state: State, position: Sites) -> tuple[State, Tensor, Sites]:
        """The state at an unconstrained `position`, the log Jacobian there, and the gradient of their sum."""
        free = {name: each.detach().requires_grad_() for name, each in position.items()}
        with torch.enable_grad():
            values = {name: transform(free[name]) for name, transform in self.transforms.items()}
            moved = self.target(state.values | values)
            slopes = (each.log_abs_det_jacobian(free[name], values[name]) for name, each in self.transforms.items())
            log_volume = torch.stack([total(each) for each in slopes]).sum(0)
            force = torch.autograd.grad((moved.log_density + log_volume).sum(), list(free.values()))
        return (
            moved,
            log_volume.detach(),
            {name: each.nan_to_num(0, 0, 0) for name, each in zip(free, force, strict=True)},
        )

    def _mass(self, name: str, force: Tensor, alive: Tensor) -> Tensor:
        power, nodes, before = force.square(), (0, *range(2, alive.dim())), self.mass.get(name)
        if before is not None:
            power = power.minimum(_OUTLIER * before)
        count = padded(alive, power).sum(nodes, keepdim=True)
        mean = where(alive, power, power.new_zeros(())).sum(nodes, keepdim=True) / count.clamp(min=1)
        return (mean if before is None else before.lerp(mean, _PACE * (count > 0).to(mean))).clamp(min=1)


def _kinetic_energy(momentum: Sites) -> Tensor:
    return torch.stack([total(each.square()) for each in momentum.values()]).sum(0) / 2
