"""What every amortised guide shares."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pyro
from pyro.distributions import TorchDistribution
from pyro.poutine.runtime import get_plates
from torch import Tensor

from probvc.errors import InputError
from probvc.models.images import Images
from probvc.models.program import Model, Program


class Guide(Program):
    """q(z | x) for any images, with its model's arguments. It holds the model, so its `state_dict` is a whole run's."""

    point_mass = False
    """Whether q is deterministic, and so gives no bound on the likelihood."""

    summaries: ClassVar[Mapping[str, type]] = {}
    """The attributes that may be fitted after training and kept in `config.json`, with their dataclasses."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        model._pyro_context.used = False  # or Pyro would refuse a model that has run, or has had another guide
        self.model = model

    def posterior(self, name: str, prior: TorchDistribution, x: Tensor, nodes: Any) -> TorchDistribution:
        """q for a latent that a subclass of the model has added.

        Args:
            name: Its site.
            prior: Its prior, which `ladder` can combine with an estimate.
            x: The images [n, 1, ..., 3, H, W], in the shape of the plates. For a tiled RICH, their contrast.
            nodes: For a latent of each node, the nodes as drawn so far; else None.

        Returns:
            A distribution with `rsample`, whose batch shape fits the plates.
        """
        raise InputError(
            f"{type(self.model).__name__} adds the latent {name!r}, so its guide must define "
            f"posterior(self, name, prior, x, nodes), and {type(self).__name__} does not"
        )

    def sample_own(self, priors: dict[str, TorchDistribution], x: Any, nodes: Any = None) -> dict[str, Tensor]:
        """Draw each of these latents from its `posterior`, inside its plates."""
        drawn = {}
        for name, prior in priors.items():
            posterior = self.posterior(name, prior, x, nodes)
            _check_shapes(name, posterior, prior)
            drawn[name] = pyro.sample(name, posterior)
        return drawn

    def observed_images(self, x: Images | None, count: int | None = None, pixel_mask: Tensor | None = None) -> Tensor:
        """What a guide may look at: the checked images, `count` of them if that is given, with hidden pixels black."""
        self.follow_store()
        images, _, visible = (None, 0, None) if x is None else self.model.scored_images(x, count, pixel_mask)
        if images is None:
            raise InputError("a guide needs images x; only the model can run on a batch_size alone")
        return images if visible is None else images.where(visible, 0)


def _check_shapes(name: str, posterior: TorchDistribution, prior: TorchDistribution) -> None:
    """Pyro would broadcast a dimension that is in no plate, and so mix up the images."""
    if posterior.event_shape != prior.event_shape:
        raise InputError(
            f"the prior of {name!r} has the event shape {list(prior.event_shape)}, but its posterior "
            f"{list(posterior.event_shape)}; .to_event(1) marks a vector"
        )
    sizes = {plate.dim or 0: plate.size for plate in get_plates()}
    plates = [sizes.get(dim, 1) for dim in range(min(sizes), 0)]
    for kind, shape in ("prior", prior.batch_shape), ("posterior", posterior.batch_shape):
        if any(size not in (1, room) for size, room in zip(shape[::-1], plates[::-1], strict=False)):
            raise InputError(f"the {kind} of {name!r} has the batch shape {list(shape)}, but its plates are {plates}")
