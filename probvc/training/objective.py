"""What the training loop asks of a model."""

import logging
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

from PIL.Image import Image
from pyro.infer import TraceMeanField_ELBO
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from probvc.config import TrainingConfig
from probvc.config.registry import row_of
from probvc.data import Source
from probvc.guides.base import Guide
from probvc.inference.batching import spread
from probvc.inference.latents import reconstruct
from probvc.nn.optimizer import split_for_muon

_WARM_UP_STEPS = 50
_CHECKED_IMAGES, _DECODED_IMAGES = 64, 16
_COLLAPSED_VARIANCE = 0.01  # of reconstructions, as a share of the variance between the images
_BLANK_SIDE, _BLANK_RANGE = 4, 6 / 255

log = logging.getLogger(__name__)


class Group(NamedTuple):
    """Parameters that are clipped together and step alike."""

    params: list[nn.Parameter]
    rate: float = 1.0
    """Their multiple of the learning rate."""
    weight_decay: float = 0.0
    muon: bool = False
    betas: tuple[float, float] = (0.9, 0.99)
    longest: float = 1.0
    """The length to which their gradient is clipped."""
    bfloat16: bool = False
    """Let Muon work in half the precision, where that is faster."""


class Objective(nn.Module):
    """A model, its guide, and the loss that trains them both: the ELBO, unless a subclass says otherwise."""

    def __init__(self, config: TrainingConfig, guide: Any = None) -> None:
        """`guide` is a caller's, with its model, which take on `config`. Without one, `config` builds them."""
        super().__init__()
        if guide is None:
            guide = row_of(config).build(config)
        elif isinstance(guide, Guide):
            guide.model.configure(config)
            guide.model.reconfigure(config.model)
        self.config, self.model, self.guide = config, guide.model, guide.train()

    @classmethod
    def inherit(cls, config: Any) -> Any:
        """`config`, with any settings that come from another run. The images are loaded at the size that it gives."""
        return config

    @classmethod
    def as_trained(cls, config: Any) -> Any:
        """`config`, less any setting of a stored run that training does not keep."""
        return config

    @classmethod
    def following(cls, config: Any, start: Any) -> Any:
        """`config`, for a new run that begins with the weights of a run whose settings were `start`."""
        return config

    @classmethod
    def bypassed(cls, config: Any) -> tuple[tuple[str, ...], tuple[str, ...], str]:
        """The methods of the model and of the guide that this loss never calls, and advice for who overrides one."""
        return (), (), ""

    @classmethod
    def for_images(cls, config: Any, images: Source, guide: Any = None) -> Self:
        """An objective that is ready to train on `images`. Its `config` has nothing left open."""
        return cls(config, guide)

    def describe(self) -> str:
        """What `for_images` estimated, if a user should know it."""
        return ""

    def measured(self) -> dict[str, Tensor]:
        """The entries of the guide's `state_dict` that describe this run's images, which `--init` must not replace."""
        return {}

    def forward(self, x: Any, progress: float) -> dict[str, Tensor]:
        """The `loss` per image, and any other figures to log, when `progress` (0 to 1) of the run is done."""
        return {"loss": negative_elbo(self.model.forward, self.guide.forward, x)}

    def batch(self, fetch: Callable[[int, int], Tensor], step: int, size: int) -> Any:
        """What `forward` is given at `step`. `fetch(n, size)` is the nth batch of that size in the run's order."""
        return fetch(step, size)

    def parameter_groups(self) -> list[Group]:
        return [Group(list(self.parameters()))]

    def schedule(self, step: int, steps: int) -> float:
        """The share of the peak learning rate to use at `step`."""
        return trapezoid(step, steps)

    def pictures(self) -> dict[str, Image]:
        """Figures of what `for_images` saw, by their names."""
        return {}

    def check(self, images: Source) -> bool:
        """Warn, after training, if the model has not suited `images`. Returns whether it found anything in them."""
        if all(_is_blank(images.images([index])) for index in spread(len(images), _CHECKED_IMAGES)):
            log.warning("the run found nothing: its images are blank")
            return False
        if self.has_collapsed(images):
            log.warning("the run found nothing: all of its images decode alike. Try more --steps, or a lower --lr")
            return False
        return True

    def has_collapsed(self, images: Source) -> bool:
        """Whether the reconstructions of some images hardly differ from each other, though the images do."""
        x = images.images(spread(len(images), _DECODED_IMAGES), next(self.parameters()).device)
        decoded = reconstruct(self.model.eval(), self.guide.eval(), x)
        return bool(decoded.var(0, correction=0).mean() < _COLLAPSED_VARIANCE * x.var(0, correction=0).mean())

    def summarise(self, images: Source) -> dict[str, Any]:
        """Fit the guide's `summaries`, after training."""
        return {}

    def after_step(self, step: int, progress: float) -> None:
        """Any change to the weights or buffers that is not a gradient step.

        It must come out the same on every rank: random numbers here are shared, and `ranks.gather` pools the data.
        """


def _is_blank(x: Tensor) -> bool:
    """Whether an image is of one colour, once small blocks of pixels are averaged to remove a camera's noise."""
    if min(x.shape[-2:]) < 2 * _BLANK_SIDE:  # too small to tell
        return False
    blocks = avg_pool2d(x, _BLANK_SIDE).flatten(2)
    return bool((blocks.amax(2) - blocks.amin(2)).max() < _BLANK_RANGE)


def muon_groups(module: nn.Module, weight_decay: float) -> list[Group]:
    """Muon for the weight matrices, and AdamW for the rest."""
    orthogonal, rest = split_for_muon(module)
    groups = Group(rest, 1.0, weight_decay), Group(orthogonal, 1.7, weight_decay, muon=True)
    return [group for group in groups if group.params]


def trapezoid(step: int, steps: int) -> float:
    """A short warm-up, then a linear decay over the last 40%."""
    return min(1.0, (step + 1) / _WARM_UP_STEPS, 2.5 * (1 - step / steps))


def negative_elbo(model: Callable[..., Any], guide: Callable[..., Any], x: Tensor) -> Tensor:
    """Pyro's ELBO loss per image, with closed-form KLs wherever they exist.

    Pass each module's `forward`. A torch optimiser needs no parameter store, and a call to the module itself
    would spend a twentieth of the step on filling one.
    """
    loss: Tensor = TraceMeanField_ELBO().differentiable_loss(model, guide, x)
    return loss / len(x)


class weight_sites(Messenger):  # lower case, like Pyro's own handlers
    """Multiply the log-density of the named sites by `factor`, in model and guide alike."""

    def __init__(self, names: Collection[str], factor: float) -> None:
        super().__init__()
        self.names, self.factor = names, factor

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] in self.names:
            msg["scale"] = self.factor * msg["scale"]
