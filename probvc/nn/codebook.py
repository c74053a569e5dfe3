"""Tables of learned entries that compete for the data, and that know which entries are losing."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn


class Codebook(nn.Module):
    """Tracks each entry's `usage`: its share of what was seen lately in training."""

    usage: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("usage", torch.full((count,), 1 / count))

    def log_usage(self) -> Float[Tensor, " entries"]:
        return (self.usage + 1e-5).log()

    @torch.no_grad()
    def count(self, uses: Float[Tensor, " entries"], rate: float = 0.03) -> None:
        """Note how often a training batch used each entry."""
        self.usage.lerp_(uses / uses.sum().clamp(min=1), rate * uses.sum().clamp(max=1))

    def rare(self) -> Bool[Tensor, " entries"]:
        """The entries that have well under their share."""
        return self.usage < 0.15 / len(self.usage)

    def idle(self) -> int | None:
        """The least used entry, if it is rare."""
        return int(self.usage.argmin()) if self.rare().any() else None


class Components(Codebook):
    """The diagonal Gaussians of a mixture."""

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count)
        self.loc = nn.Parameter(0.5 * torch.randn(count, dim))
        self.log_scale = nn.Parameter(torch.full((count, dim), -0.5))

    def scale(self) -> Float[Tensor, "components dim"]:
        return 0.02 + self.log_scale.exp()

    @torch.no_grad()
    def reseed(self, points: Float[Tensor, "n dim"]) -> None:
        """Move an idle component onto one of `points`, a little tighter than the usual component."""
        if (idle := self.idle()) is not None and len(points):
            self.loc[idle] = points[torch.randint(len(points), ())]
            self.log_scale[idle] = self.usage @ self.log_scale - 0.2
            self.usage[idle] = 0.5 / len(self.usage)
