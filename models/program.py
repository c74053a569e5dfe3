"""What every model shares: its place in Pyro's parameter store, and the checks on its arguments."""

import functools
import itertools
import math
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, pyro_method
from pyro.poutine.runtime import _PYRO_STACK, am_i_wrapped
from torch import Tensor

from probvc import memory
from probvc.config import TrainingConfig
from probvc.config.base import ImageConfig
from probvc.errors import InputError, need, whole_number
from probvc.models.guards import ImagesPlate, need_full_precision
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.noise import noiseless, only_visible, over_images, pixel_noise

Method = TypeVar("Method", bound=Callable[..., Any])
Config = TypeVar("Config", bound=ImageConfig)

_instances = itertools.count()


def plain_in_eval(method: Method) -> Method:
    """In `eval` mode a method's results have no gradient, so that `.numpy()` works on them.

    They keep it under any of Pyro's handlers, as in `SVI`, and if an argument requires one.
    """

    @functools.wraps(method)
    def call(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        wanted = self.training or am_i_wrapped() or any(getattr(each, "requires_grad", False) for each in given)
        with nullcontext() if wanted else torch.no_grad():
            return method(self, *args, **kwargs)

    return cast(Method, call)


def trained_by_svi(method: Method) -> Method:
    """Pyro's `pyro_method`, but only while something collects parameters, as `SVI` does. It slows a step."""
    registering = pyro_method(method)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        collected = any(getattr(handler, "param_only", False) for handler in _PYRO_STACK)
        return (registering if collected else method)(*args, **kwargs)

    return cast(Method, call)


def given_or_default(config: Config | None, kind: type[Config]) -> Config:
    """A model's `config`, which must be of this `kind`."""
    config = kind() if config is None else config
    need(config, kind, f"this model's config must be a {kind.__name__}")
    return config


class Program(PyroModule):
    """A `PyroModule` whose entries in Pyro's parameter store are its own weights, and go when it goes.

    The store is global and keyed by name, so `SVI` would otherwise train the first instance only, and say nothing.
    """

    def __init__(self) -> None:
        super().__init__(self._fresh_name())

    def __setstate__(self, state: dict[str, Any]) -> None:  # a copy is another instance
        super().__setstate__({**state, "_pyro_name": self._fresh_name()})
        self._pyro_context.used = False  # Pyro renames only children that have not run
        self._pyro_set_supermodule(self._pyro_name, self._pyro_context)

    @plain_in_eval
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.follow_store()
        if not self._pyro_context.active:
            for weight in self.parameters():
                if not weight.is_contiguous():  # the store would keep a contiguous copy, and optimisers step that
                    weight.data = weight.data.contiguous()
        return super().__call__(*args, **kwargs)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.follow_store()
        return super().state_dict(*args, **kwargs)

    def follow_store(self) -> None:
        """Take on any values that `get_param_store().load` has put in the place of this program's weights."""
        if self._pyro_context.active or not (entries := _entries(self._pyro_name)):
            return
        weights, replaced = dict(self.named_parameters(self._pyro_name, remove_duplicate=False)), {}
        for name, stored in entries.items():
            if (weight := weights.get(name.replace("$$$", "."), stored)) is not stored:  # Pyro's mark after a module
                with torch.no_grad():
                    weight.copy_(stored)
                replaced[name] = stored
        forget(replaced)  # the next call enters the weights themselves

    def tracking(self, value: Tensor, update: Callable[[], None]) -> Tensor:
        """`value`, such that a training step's backward pass through it calls `update`.

        This is how running averages follow the data under Pyro's own `SVI`. Like a batch norm's, they rest in `eval`
        mode. MCMC's gradients do not move them, nor does `forward` called directly, as probvc's own trainer calls it.
        """
        stepping = self.training and self._pyro_context.active and value.requires_grad and not torch.jit.is_tracing()
        if not stepping or not any(weight.requires_grad for weight in self.parameters()):
            return value
        trigger = value.new_zeros((), requires_grad=True)
        trigger.register_hook(lambda _: update())
        return value + trigger

    def _fresh_name(self) -> str:
        name = f"{type(self).__name__}{next(_instances)}"
        weakref.finalize(self, lambda: forget(_entries(name))).atexit = False
        return name


def overridden(program: object, *methods: str) -> list[str]:
    """Those of these methods that a class from outside probvc defines, each as `Class.method`."""
    own = itertools.takewhile(lambda kind: not is_ours(kind), type(program).__mro__)
    return [f"{kind.__name__}.{name}" for kind in own for name in methods if name in vars(kind)]


def is_ours(kind: Any) -> bool:
    return str(kind.__module__).startswith("probvc.")


def _entries(program: str) -> dict[str, Tensor]:
    stored = list(pyro.get_param_store().named_parameters())
    return {name: weight for name, weight in stored if name.startswith(f"{program}.")}


def forget(entries: dict[str, Tensor]) -> None:
    """Take these out of the store. It knows each tensor by one name, while a shared weight has several."""
    store = pyro.get_param_store()
    for name, weight in entries.items():
        store.set_state({"params": {name: weight}, "constraints": {}})
        del store[name]
    if entries:
        store.set_state(store.get_state())


class Model(Program):
    """p(x, z). Called with images `x` it scores them, and with a `batch_size` alone it generates so many."""

    config: ImageConfig
    trained_by: TrainingConfig | None = None
    """The settings of the run that its weights come from, if they are not fresh."""

    def likelihood(self, image: Tensor) -> dist.TorchDistribution:
        """p(x | z): the pixel noise that `config.likelihood` names, unless a subclass has its own.

        Args:
            image: The rendering, [..., 3, H, W] after the plates' dimensions. Each of `image_latents` follows it,
                by name.

        Returns:
            A distribution with event shape [3, H, W]. Pictures show its mean.
        """
        return pixel_noise(self.config, image)

    def image_latents(self) -> dict[str, dist.TorchDistribution]:
        """The priors of a subclass's own latents for each image, by the names of their sites."""
        return {}

    def sample_likelihood(self, image: Tensor) -> dist.TorchDistribution:
        """Draw any `image_latents`, and give the likelihood that follows. Call it inside `images_plate`."""
        own = {name: pyro.sample(name, prior) for name, prior in self.image_latents().items()}
        return over_images(self.likelihood(image, **own), image)

    def sample_image(self, image: Tensor, x: Tensor | None, visible: Tensor | None = None) -> Tensor:
        """The site `image`, for a rendering in plate shape. Returns the image without its noise."""
        likelihood = self.sample_likelihood(image)
        pyro.sample("image", only_visible(likelihood, visible), obs=x)
        return noiseless(likelihood, image)

    @property
    def images_dim(self) -> int:
        """The dimension of the plate over images. The model's other plates lie to its right."""
        return -1

    def images_plate(self, count: int) -> pyro.plate:
        """The outermost plate, which the guide enters too."""
        return ImagesPlate(count, self.images_dim)

    def seen_as(self, shape: tuple[int, int]) -> tuple[int, int]:
        """The height and width at which an image of `shape` is scored."""
        return shape

    def exact_samples(self) -> AbstractContextManager[None]:
        """Within this context the model and its guide draw no relaxed sample, and add no training noise."""
        return nullcontext()

    def configure(self, training: TrainingConfig) -> None:
        """Take on those settings of a run that are not the model's own."""

    def reconfigure(self, config: Any) -> None:
        """Take on `config`, which is this model's own with what that left open filled in. Weights are kept."""
        self.config = config

    def scored_images(
        self, x: Images | None, batch_size: int | None, pixel_mask: Tensor | None = None
    ) -> tuple[Tensor | None, int, Tensor | None]:
        """A call's arguments, checked: any images, the size of the images plate, and any mask [n, 1, H, W]."""
        side, fixed = self.config.image_size, self.config.input_size is not None
        need_full_precision(weight := next(self.parameters()))
        batch_size = None if batch_size is None else whole_number(batch_size, "batch_size")
        if x is None:
            if batch_size is None:
                raise InputError("pass images x, or a positive batch_size to generate without them")
            # The images, their pixel noise, and at least as much again to draw them.
            size = 4 * 12 * batch_size * math.prod(self.config.usual_shape)
            memory.require(size, f"{batch_size} images at once", weight.device)
            blank = weight.new_zeros(()).expand(batch_size, 3, *self.config.usual_shape)
            return None, batch_size, visible_pixels(pixel_mask, blank)
        x = as_images(x, self, pixel_mask)
        if fixed and x.shape[-2:] != (side, side):
            raise InputError(
                f"images must have shape [n, 3, {side}, {side}], not {list(x.shape)}; "
                f"probvc.data.load(source, size={side}) pads and resizes them"
            )
        if batch_size not in (None, len(x)):
            raise InputError(f"batch_size is {batch_size}, but x holds {len(x)} images")
        return x, len(x), visible_pixels(pixel_mask, x)
