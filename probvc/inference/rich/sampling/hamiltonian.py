"""Hamiltonian Monte Carlo on all continuous latents at once, under the present structure.

Pyro's own kernel accepts or rejects a whole batch together, and has no place for absent nodes.
"""

import torch
from torch import Tensor
from torch.distributions import biject_to

from probvc.inference.rich.sampling.target import Sites, State, Target, acceptance, metropolis, padded, total

_LEAPS = 2
_ACCEPTANCE = 0.7  # at which the step size is aimed
_PACE = 0.6  # of the running mean of each log mass


class Hamiltonian:
    """Each coordinate's mass is the curvature along it, which all nodes and chains of an image share."""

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
        start, first_force = position, force
        self.mass = self.mass or {name: _mean(each**2, state.alive[name]).clamp(min=1) for name, each in force.items()}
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
            for name, mass in self.mass.items():  # how much the force changed, for how much the position did
                changes = force[name] - first_force[name], position[name] - start[name]
                curvature = torch.div(*(_mean(each**2, state.alive[name]) for each in changes)).sqrt().clamp(min=1)
                self.mass[name] = (mass * (curvature / mass) ** _PACE).where(curvature.isfinite(), mass)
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


def _mean(of_nodes: Tensor, alive: Tensor) -> Tensor:
    """For each image and coordinate, over the nodes that are `alive` in any chain; 0 if none is."""
    nodes, alive = (0, *range(2, alive.dim())), padded(alive, of_nodes)
    return (of_nodes * alive).sum(nodes, keepdim=True) / alive.sum(nodes, keepdim=True).clamp(min=1)


def _kinetic_energy(momentum: Sites) -> Tensor:
    return torch.stack([total(each.square()) for each in momentum.values()]).sum(0) / 2
