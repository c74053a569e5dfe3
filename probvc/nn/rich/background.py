"""A smooth background: a linear function of its latent, in a space too coarse to hold a part."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from probvc.nn.networks import principal_axes, shrink, ticks

ORDERS = 6  # polynomials along each axis
_FIT_SIDE = 32
_DOUBT = 10  # in those passes, the noise that is assumed, as a multiple of the tolerance
_TOLERANCES = (0.3, 0.15, 0.08, 0.05)  # how far a pixel may stray from the fit and still count, pass by pass


class Background(nn.Module):
    """background = (mean + z · components), as weights of Legendre polynomials in x and y."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(3, ORDERS, ORDERS))
        self.components = nn.Parameter(0.01 * torch.randn(dim, 3, ORDERS, ORDERS))

    @classmethod
    def vague(cls) -> "Background":
        """One that knows nothing of the images, but that finer variation is fainter."""
        background, order = cls(3 * ORDERS**2), torch.arange(ORDERS)
        spread = 0.3 / (1 + order + order[:, None]) ** 2
        background.components.data = torch.eye(3 * ORDERS**2).view_as(background.components) * spread
        return background

    def forward(self, z: Float[Tensor, "*n dim"], side: int) -> Float[Tensor, "*n 3 side side"]:
        basis = _legendre(side, z)
        return basis @ self.weights(z) @ basis.T

    def weights(self, z: Float[Tensor, "*n dim"]) -> Float[Tensor, "*n 3 orders orders"]:
        return self.mean + torch.tensordot(z, self.components, 1)

    @torch.no_grad()
    def fit(
        self, x: Float[Tensor, "n 3 size size"], sigma: float, visible: Bool[Tensor, "n 1 size size"] | None = None
    ) -> tuple[Float[Tensor, "n dim"], Float[Tensor, "n dim"]]:
        """The likeliest z given the pixels that look like background, and the likelihood's curvature along each."""
        small, basis = shrink(x, _FIT_SIDE), _legendre(_FIT_SIDE, x)
        seen = 1.0 if visible is None else shrink(visible.to(x.dtype), _FIT_SIDE) > 0.99
        planes, components = torch.kron(basis, basis), self.components.flatten(2)
        centred = (small - basis @ self.mean @ basis.T).flatten(2)
        fitted = small.flatten(2).median(-1).values[..., None, None]
        # The first passes trust the pixels little, so that only the broadest shapes can follow them.
        for tolerance, noise in *((each, _DOUBT * each) for each in _TOLERANCES), (_TOLERANCES[-1], sigma):
            stray = max_pool2d((small - fitted).square().sum(1, keepdim=True), 3, 1, 1)
            weight = seen * (1 + (stray / tolerance**2 / 3) ** 2) ** -2
            nats = weight.flatten(2) * (x.shape[-1] / _FIT_SIDE / noise) ** 2
            gram = (planes.T * nats) @ planes
            curvature = (components.flatten(0, 1) @ gram).view(len(x), len(components), -1) @ components.flatten(1).T
            slope = ((centred * nats) @ planes).flatten(1) @ components.flatten(1).T
            z = torch.linalg.solve_ex(curvature + torch.eye(len(components)).to(x), slope).result
            fitted = self(z, _FIT_SIDE)
        return z, curvature.diagonal(dim1=1, dim2=2)

    @torch.no_grad()
    def start_from(self, weights: Float[Tensor, "n 3 orders orders"]) -> None:
        """Take the mean and the principal components of some backgrounds."""
        self.mean.copy_(weights.mean(0))
        principal = principal_axes((weights - self.mean).flatten(1), 1e-8).flip(0)[: len(self.components)]
        self.components.copy_(principal.view_as(self.components))


def _legendre(side: int, like: Tensor) -> Float[Tensor, "side orders"]:
    """Each has a mean square of 1."""
    order = torch.arange(ORDERS, dtype=like.dtype, device=like.device)
    return torch.special.legendre_polynomial_p(ticks(side, like)[:, None], order) * (2 * order + 1).sqrt()
