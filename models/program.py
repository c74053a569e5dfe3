"""What every model and guide shares: its place in Pyro's parameter store, and the checks on its arguments."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.nn import PyroModule
from torch import Tensor

from probvc.errors import InputError
from probvc.models.images import Images, as_images, check_side, visible_pixels

_instances = itertools.count()


class Program(PyroModule):
    """A `PyroModule` whose entries in Pyro's parameter store are its own weights, and go when it goes.

    The store is global and keyed by name, so `SVI` would otherwise train the first instance only, and say nothing.
    """

    amortised = False
    """Whether this is a guide that serves any images, so that a batch may be split."""

    def __init__(self) -> None:
        super().__init__(self._fresh_name())

    def __setstate__(self, state: dict[str, Any]) -> None:  # a copy is another instance
        super().__setstate__({**state, "_pyro_name": self._fresh_name()})
        self._pyro_context.used = False  # Pyro renames only children that have not run
        self._pyro_set_supermodule(self._pyro_name, self._pyro_context)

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
        _remove(replaced)  # the next call enters the weights themselves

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
        weakref.finalize(self, lambda: _remove(_entries(name))).atexit = False
        return name


def _entries(program: str) -> dict[str, Tensor]:
    stored = list(pyro.get_param_store().named_parameters())
    return {name: weight for name, weight in stored if name.startswith(f"{program}.")}


def _remove(entries: dict[str, Tensor]) -> None:
    """The store knows each tensor by one name, and deletes by that, while a shared weight has several."""
    store = pyro.get_param_store()
    for name, weight in entries.items():
        store.set_state({"params": {name: weight}, "constraints": {}})
        del store[name]
    if entries:
        store.set_state(store.get_state())


def scored_images(
    model: Any, x: Images | None, batch_size: int | None, pixel_mask: Tensor | None = None
) -> tuple[Tensor | None, int, Tensor | None]:
    """A model's arguments, checked: any images, the size of the images plate, and any mask [n, 1, H, W]."""
    side, fixed = model.config.image_size, model.config.input_size is not None
    if pixel_mask is not None and not fixed:
        raise InputError("pixel_mask needs independent pixels, and a tiled RICH's are correlated; use --guide matching")
    if x is None:
        if batch_size is None or batch_size < 1:
            raise InputError("pass images x, or a positive batch_size to generate without them")
        blank = next(model.parameters()).new_zeros(()).expand(batch_size, 3, side, side)
        return None, batch_size, visible_pixels(pixel_mask, blank)
    x = as_images(x, model, pixel_mask)
    if fixed:
        check_side(x, side)
    if batch_size not in (None, len(x)):
        raise InputError(f"batch_size is {batch_size}, but x holds {len(x)} images")
    return x, len(x), visible_pixels(pixel_mask, x)


def observed_images(
    guide: Any, x: Images | None, batch_size: int | None = None, pixel_mask: Tensor | None = None
) -> Tensor:
    """What a guide may look at: the checked images, with their hidden pixels black."""
    guide.follow_store()
    images, _, visible = (None, 0, None) if x is None else scored_images(guide.model, x, batch_size, pixel_mask)
    if images is None:
        raise InputError("a guide needs images x; only the model can run on a batch_size alone")
    return images if visible is None else images.where(visible, 0)
