"""What VCT's guides share: each is a point mass on the concept tokens of an image."""

from typing import Any

import pyro
import pyro.distributions as dist
from jaxtyping import Float
from torch import Tensor

from probvc.models.images import Images
from probvc.models.program import Program, observed_images


class ConceptGuide(Program):
    """q(concepts | x) = δ(encode(x))."""

    amortised = True
    model: Any

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Float[Tensor, "n concepts width"]:
        x = observed_images(self, x, batch_size)
        with self.model.images_plate(len(x)), self.model.concepts_plate():
            concepts: Tensor = pyro.sample("concepts", dist.Delta(self.encode(x), event_dim=1))
        return concepts

    def encode(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The concept tokens of the images `x`."""
        raise NotImplementedError

    def groups(self) -> list[list[int]]:
        """The tokens of each concept that can be swapped."""
        raise NotImplementedError
