"""Any Pyro model and guide, as one module that owns their weights."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from probvc.errors import InputError
from probvc.guides.base import Guide
from probvc.machine import forked_rng
from probvc.models.program import Model, forget


class Pair(nn.Module):
    """Called, it is the guide. Each of the two may be a module, a module's method, or a function.

    What they declare with `pyro.param` or `pyro.module` is found by running them on the images `x`.
    """

    point_mass = False

    def __init__(self, model: Callable[..., Any], guide: Callable[..., Any], x: Tensor) -> None:
        super().__init__()
        self._programs = model, guide
        owners = {"model": getattr(model, "__self__", model), "guide": getattr(guide, "__self__", guide)}
        if isinstance(owners["model"], Guide) or isinstance(owners["guide"], Model):
            raise InputError("a model is in the guide's place, or a guide in the model's; pass the model first")
        self.owners = nn.ModuleDict({name: each for name, each in owners.items() if isinstance(each, nn.Module)})
        self.declared = nn.ParameterDict()
        x = x.to(next(self.parameters(), x).device)
        with forked_rng(x.device), torch.no_grad(), poutine.trace(param_only=True) as seen:
            self.eval()  # or a batch norm would learn from `x`
            poutine.replay(model, poutine.trace(guide).get_trace(x))(x)
        self.train()
        store, owned = pyro.get_param_store(), set(self.parameters())
        state = store.get_state()
        for name in seen.trace.param_nodes:
            # `pyro.module` offers its own weight, while the store may hold that of an earlier module of the same name.
            offered = (each for each in seen.trace.nodes[name]["args"] if isinstance(each, nn.Parameter))
            if (weight := next(offered, state["params"][name])) not in owned:
                weight = weight if isinstance(weight, nn.Parameter) else nn.Parameter(weight.detach())
                store.set_state({"params": {name: weight}, "constraints": {}})
                self.declared[name.replace(".", "/") + ":"] = weight
        self.leave_store()
        if next(self.parameters(), None) is None:
            raise InputError("this model and guide have no weights to train")

    @property
    def model(self) -> Callable[..., Any]:
        return self._programs[0]

    @property
    def guide(self) -> Callable[..., Any]:
        return self._programs[1]

    def forward(self, x: Tensor) -> Any:
        return self.guide(x)

    def leave_store(self) -> None:
        """Take the modules' weights out of Pyro's store. A bare `pyro.param` stays, since it has no other home."""
        owned = set(self.owners.parameters())
        forget({name: weight for name, weight in pyro.get_param_store().named_parameters() if weight in owned})
