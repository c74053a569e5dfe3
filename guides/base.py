"""What every amortised guide shares."""

from torch import Tensor

from probvc.errors import InputError
from probvc.models.images import Images
from probvc.models.program import Model, Program


class Guide(Program):
    """q(z | x) for any images, with its model's arguments. It holds the model, so its `state_dict` is a whole run's."""

    point_mass = False
    """Whether q is deterministic, and so gives no bound on the likelihood."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def observed_images(self, x: Images | None, count: int | None = None, pixel_mask: Tensor | None = None) -> Tensor:
        """What a guide may look at: the checked images, `count` of them if that is given, with hidden pixels black."""
        self.follow_store()
        images, _, visible = (None, 0, None) if x is None else self.model.scored_images(x, count, pixel_mask)
        if images is None:
            raise InputError("a guide needs images x; only the model can run on a batch_size alone")
        return images if visible is None else images.where(visible, 0)
