"""The optimiser of every model: AdamW, with Muon for the weight matrices that ask for it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from probvc.machine import has_bfloat16

_MOMENTUM = 0.9


class Optimizer(torch.optim.AdamW):
    """AdamW, except that groups marked `muon` follow a momentum made orthogonal (Jordan et al., 2024).

    `torch.optim.Muon` takes no convolutions, and works matrix by matrix in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, betas=(0.9, 0.99), weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("muon"):
                self._muon([weight for weight in group["params"] if weight.grad is not None], group)
        super().step()

    def _muon(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        alike: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for weight in weights:
            alike[tuple(sorted((len(weight), weight[0].numel())))].append(weight)
        for (_, longer), batch in alike.items():
            momenta = torch.stack([_wide(self._ahead(weight).flatten(1)) for weight in batch])
            halved = group.get("bfloat16") and has_bfloat16(momenta.device)
            directions = orthogonalise(momenta.bfloat16() if halved else momenta).to(momenta)
            for weight, direction in zip(batch, directions, strict=True):
                update = (direction if len(direction) == len(weight) else direction.T).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-0.2 * group["lr"] * longer**0.5)  # about as large as Adam's steps
                weight.grad = None  # so that AdamW passes over it

    def _ahead(self, weight: Any) -> Tensor:
        """Nesterov's momentum."""
        state = self.state[weight]
        if not state:
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))  # AdamW loads no state without a step
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalise(matrices: Float[Tensor, "n short long"]) -> Float[Tensor, "n short long"]:
    """Bring every singular value but the tiniest near to 1, by Newton-Schulz steps."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def split_for_muon(module: nn.Module) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The weights of linear and convolutional layers that are not very narrow, and then every other parameter."""
    weights: list[Any] = [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    matrices = [weight for weight in weights if min(len(weight), weight[0].numel()) > 8]
    taken = set(matrices)
    return matrices, [parameter for parameter in module.parameters() if parameter not in taken]


def _wide(matrix: Tensor) -> Tensor:
    return matrix if len(matrix) <= matrix.shape[1] else matrix.T
