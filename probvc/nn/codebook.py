"""Tables of learned entries that compete for the data, and that know which entries are losing."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import mse_loss


class Codebook(nn.Module):
    """Tracks each entry's `usage`: its share of what was seen lately in training."""

    usage: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("usage", torch.full((count,), 1 / count))

    def log_usage(self) -> Float[Tensor, " entries"]:
        return (self.usage + 1e-5).log()

    @torch.no_grad()
    def count(self, uses: Float[Tensor, " entries"]) -> None:
        """Note how often a training batch used each entry."""
        self.usage.lerp_(uses / uses.sum().clamp(min=1), 0.03 * uses.sum().clamp(max=1))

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


class Quantiser(Codebook):
    """The codebook of a VQ-VAE. Calling it rounds vectors to their nearest entries, and lets gradients through."""

    def __init__(self, count: int, dim: int, commitment: float) -> None:
        super().__init__(count)
        self.commitment = commitment
        self.entries = nn.Parameter(0.1 * torch.randn(count, dim))

    def forward(self, vectors: Float[Tensor, "*n dim"]) -> Float[Tensor, "*n dim"]:
        return self.entries[self.nearest(vectors)].detach() + (vectors - vectors.detach())

    @torch.no_grad()
    def nearest(self, vectors: Float[Tensor, "*n dim"]) -> Int[Tensor, " *n"]:
        return (2 * vectors @ self.entries.T - self.entries.square().sum(-1)).argmax(-1)

    def loss(self, vectors: Float[Tensor, "*n dim"], distance: Callable[[Tensor, Tensor], Tensor] = mse_loss) -> Tensor:
        """Draws the entries to their vectors, and, by `commitment` as much, the vectors to their entries."""
        entries = nn.functional.embedding(self.nearest(vectors), self.entries)
        return distance(entries, vectors.detach()) + self.commitment * distance(vectors, entries.detach())

    @torch.no_grad()
    def restart_idle(self, vectors: Float[Tensor, "*n dim"]) -> None:
        """Count a training batch's uses, and move each entry that has died onto a vector that is poorly served."""
        vectors = vectors.reshape(-1, vectors.shape[-1])
        nearest = self.nearest(vectors)
        self.count(nearest.bincount(minlength=len(self.usage)).to(self.usage))
        errors = (vectors - self.entries[nearest]).square().sum(-1).nan_to_num(0, 0)
        dead = self.usage < 0.02 / len(self.usage)  # far below `rare`: flat regions rightly take most of the uses
        fresh = vectors[torch.multinomial(errors + 1e-12, len(dead), replacement=True)]
        self.entries.copy_(fresh.where(dead[:, None] & fresh.isfinite(), self.entries))
        self.usage.masked_fill_(dead, 0.1 / len(self.usage))
