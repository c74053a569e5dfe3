"""From a frozen encoder's features to image tokens."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import normalize

_NARROW = 64


class Components(nn.Module):
    """Features, centred and reduced to their leading principal components. Each is scaled to unit variance."""

    mean: Tensor
    axes: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("axes", torch.eye(features, count))

    def fit(self, features: Float[Tensor, "*n features"]) -> None:
        rows = features.flatten(0, -2)
        self.mean.copy_(rows.mean(0))
        variances, axes = torch.linalg.eigh(rows.T.double().cov(correction=0))
        # With fewer images than components some variances are zero; the floor keeps those components quiet.
        self.axes.copy_((axes / variances.clamp(min=1e-4 * variances[-1] + 1e-12).sqrt())[:, -self.axes.shape[1] :])

    def forward(self, features: Float[Tensor, "*n features"]) -> Float[Tensor, "*n count"]:
        return (features - self.mean) @ self.axes

    def toward(self, direction: Float[Tensor, "*n features"]) -> Float[Tensor, "*n count"]:
        """The expected components of features that lie one standard deviation along `direction`."""
        return normalize(direction @ self.axes / self.axes.square().sum(0), dim=-1)


class Spread(nn.Module):
    """One embedding becomes `tokens` image tokens, each by a map of its own. A grid of features stays a grid."""

    def __init__(self, given: int, features: int, tokens: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.maps = nn.Sequential(nn.Linear(features, _NARROW), nn.Linear(_NARROW, tokens // given * width))

    def forward(self, features: Float[Tensor, "n given features"]) -> Float[Tensor, "n tokens width"]:
        return self.maps(features).view(len(features), -1, self.width)
