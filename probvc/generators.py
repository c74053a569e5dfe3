"""Use any frozen encoder and decoder, such as a GAN and its inverter, as VCT's image tokenizer."""

from importlib.metadata import entry_points
from typing import Protocol, runtime_checkable

from jaxtyping import Float
from torch import Tensor

from probvc.errors import InputError

__all__ = ["Generator", "register"]


@runtime_checkable
class Generator(Protocol):
    """A frozen `encode`, from images [n, 3, side, side] in [0, 1] to tokens [n, tokens, features], and its `decode`.

    The tokens form a square grid in reading order; one latent vector is a grid of one.
    """

    def encode(self, images: Float[Tensor, "n 3 side side"], /) -> Float[Tensor, "n tokens features"]: ...

    def decode(self, tokens: Float[Tensor, "n tokens features"], /) -> Float[Tensor, "n 3 side side"]: ...


_registered: dict[str, Generator] = {}


def register(name: str, generator: Generator) -> None:
    """Let `VCTConfig(generator=name)` use `generator`. A run stores the name alone, so loading needs this too.

    Args:
        name: What `config.json` will call it.
        generator: Any object with `encode` and `decode`. It is neither trained nor stored.
    """
    if not isinstance(generator, Generator):
        raise InputError(f"a generator needs the methods encode and decode, and {type(generator).__name__} lacks one")
    _registered[name] = generator


def find(name: str) -> Generator:
    """A run folder can only name what its reader has registered or installed, so opening one runs no strange code."""
    if name not in _registered:
        for entry in entry_points(group="probvc.generators", name=name):
            register(name, entry.load()())
    if name not in _registered:
        raise InputError(
            f"there is no generator named {name!r}; call probvc.generators.register first, or install a package "
            "with such an entry point in the group probvc.generators"
        )
    return _registered[name]
