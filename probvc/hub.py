"""Frozen encoders from the Hugging Face hub, or from a folder in its format. They need the `hub` extra."""

import functools
import hashlib
import os
import pickle
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, layer_norm, normalize

from probvc.data import cache
from probvc.errors import InputError
from probvc.machine import has_bfloat16

_BATCH = 16
_MOST_EXTRA_TOKENS = 8  # class tokens and registers
Images = Float[Tensor, "n 3 side side"]


class HubEncoder:
    """A CLIP-style model gives one embedding for each image or text; any other gives a grid of features.

    It is no `Module`, so a run neither trains it nor stores it.
    """

    def __init__(self, name: str, grid: int) -> None:
        self.name, self.grid = name, grid
        self.network, processor = _load(name)
        self.reads_text = hasattr(self.network, "get_text_features")
        size = getattr(processor, "crop_size", None) or getattr(processor, "size", None) or {}
        self.side: int = size.get("height") or size.get("shortest_edge") or 0
        if not self.side or getattr(processor, "image_mean", None) is None:
            raise InputError(
                f"cannot use {name} as an image encoder: it states no fixed size and normalisation for its images; "
                "choose a variant of fixed resolution"
            )
        self._masks_patches = self.network.config.model_type == "vit_mae"
        self.mean, self.std = torch.tensor([processor.image_mean, processor.image_std])[..., None, None]
        # A name may come to mean other weights, so the cache goes by a sample of those.
        sample = torch.cat([weight.flatten()[:16].cpu() for weight in self.network.parameters()])
        settings = self.side, processor.image_mean, processor.image_std, self.reads_text or grid
        unmasked = b"unmasked" * self._masks_patches  # 0.1.0 cached the features of a random few patches
        self._identity = hashlib.sha256(sample.numpy().tobytes() + repr(settings).encode() + unmasked).digest()
        self.shape = self._try_out().shape[1:]
        """[tokens, features] of one image."""

    def images(self, x: Images) -> Float[Tensor, "n tokens features"]:
        """These encoders are slow, so every result is kept in the cache folder, under a hash of the image's pixels."""
        keys = [hashlib.sha256(self._identity + image.numpy().tobytes()).digest() for image in x.detach().cpu()]
        try:
            cache.folder().mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(cache.folder() / "embeddings.sqlite", timeout=60)) as kept:
                kept.execute("create table if not exists embeddings (key blob primary key, value blob)")

                def find(key: bytes) -> Any:
                    return kept.execute("select value from embeddings where key = ?", [key]).fetchone()

                missing = [row for row, key in enumerate(keys) if find(key) is None]
                for rows in (missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)):
                    encoded = self._encode(x[rows]).cpu().numpy()
                    with kept:
                        pairs = [(keys[row], each.tobytes()) for row, each in zip(rows, encoded, strict=True)]
                        kept.executemany("insert or replace into embeddings values (?, ?)", pairs)
                packed = bytearray(b"".join(find(key)[0] for key in keys))
        except sqlite3.Error as error:
            raise InputError(
                f"cannot use embeddings.sqlite in {cache.folder()}: {error}. Delete it, or set PROBVC_CACHE"
            ) from error
        return torch.frombuffer(packed, dtype=torch.float32).view(len(x), *self.shape).to(x.device)

    @torch.no_grad()
    def texts(self, prompts: Sequence[str]) -> Float[Tensor, "n features"]:
        if not self.reads_text:
            raise InputError(f"{self.name} reads no text; train with a CLIP-style --model.encoder")
        # SigLIP pools its last place, so prompts must be padded to the length that it was trained on.
        length = self.network.config.text_config.max_position_embeddings
        words = _words(self.name)(
            list(prompts), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        return normalize(self.network.get_text_features(**words.to(self.network.device)).pooler_output).cpu()

    @torch.no_grad()
    def patches(self, x: Images) -> Float[Tensor, "n features rows columns"]:
        """Each patch's embedding, as if it alone were pooled (Zhou et al., 2022). For CLIP-style models."""
        vision = self.network.to(x.device).vision_model
        hidden = _grid_of(vision(pixel_values=self._prepared(x)).last_hidden_state)
        alone = rearrange(hidden, "n c y x -> (n y x) 1 c")
        if hasattr(self.network, "visual_projection"):  # CLIP
            pooled = self.network.visual_projection(vision.post_layernorm(alone[:, 0]))
        else:  # SigLIP
            pooled = vision.head(alone)
        return rearrange(normalize(pooled), "(n y x) c -> n c y x", n=len(x), y=hidden.shape[-1])

    @torch.no_grad()
    def inner_features(self, x: Float[Tensor, "1 3 height width"]) -> Float[Tensor, "1 features rows columns"]:
        """From two thirds of the way up, for an image at its own scale. Later layers know more of the whole."""
        network = getattr(self.network, "vision_model", self.network).to(x.device)
        patch = getattr(network.config, "patch_size", 1)
        grid = [max(1, round(side / patch)) for side in x.shape[2:]]
        pixels = (interpolate(x, [patch * each for each in grid], mode="bilinear") - self.mean.to(x)) / self.std.to(x)
        with torch.autocast("cpu", torch.bfloat16, has_bfloat16(x.device)):
            layers = network(
                pixel_values=pixels, output_hidden_states=True, interpolate_pos_encoding=True
            ).hidden_states
        if (hidden := layers[round(2 * (len(layers) - 1) / 3)].float()).dim() == 4:
            return hidden
        return layer_norm(hidden, hidden.shape[-1:])[:, -grid[0] * grid[1] :].mT.unflatten(-1, grid)

    def _try_out(self) -> Tensor:
        """The features of a test image, from an encoder that gives the same ones twice."""
        image = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
        try:
            first, second = self._encode(image.expand(2, -1, -1, -1)).split(1)
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError) as error:
            raise InputError(f"cannot use {self.name} as an image encoder: {str(error).splitlines()[0]}") from error
        if not (first - second).norm() <= 0.01 * first.norm():
            raise InputError(f"cannot use {self.name} as an image encoder: its features are random")
        return first

    @torch.no_grad()
    def _encode(self, x: Images) -> Float[Tensor, "n tokens features"]:
        network, pixels = self.network.to(x.device), self._prepared(x)
        if self.reads_text:
            return normalize(network.get_image_features(pixel_values=pixels).pooler_output)[:, None]
        options = {}
        if self._masks_patches:  # it keeps the patches of least noise, in that order
            options["noise"] = torch.arange((self.side // network.config.patch_size) ** 2).to(pixels).expand(len(x), -1)
        hidden = network(pixel_values=pixels, **options).last_hidden_state
        return adaptive_avg_pool2d(_grid_of(hidden), self.grid).flatten(2).mT

    def _prepared(self, x: Images) -> Tensor:
        resized = interpolate(x.float(), self.side, mode="bicubic", antialias=x.shape[-1] > self.side).clamp(0, 1)
        return (resized - self.mean.to(resized)) / self.std.to(resized)


def _grid_of(hidden: Tensor) -> Float[Tensor, "n features rows columns"]:
    """A convolutional network's maps, or a transformer's patches without the class tokens that come before them."""
    if hidden.dim() == 4:
        return hidden
    side = int(hidden.shape[1] ** 0.5)
    if hidden.shape[1] - side**2 > _MOST_EXTRA_TOKENS:
        raise InputError(f"its {hidden.shape[1]} tokens are no square of patches")
    return hidden[:, -(side**2) :].mT.unflatten(-1, (side, side))


@functools.cache
def _load(name: str) -> tuple[Any, Any]:
    transformers = _transformers()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        with _no_remote_conversion():
            network, loading = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, weights_only=True, trust_remote_code=False, output_loading_info=True
            )
    except (OSError, ValueError, ImportError, RuntimeError, pickle.UnpicklingError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"cannot load {name} as an image encoder: {cause}") from error
    # transformers fills a missing weight with noise. These few never reach the features.
    unread = "pooler.", "mask_token", "num_batches_tracked"
    if missing := sorted(key for key in loading["missing_keys"] if not any(each in key for each in unread)):
        raise InputError(f"cannot use {name} as an image encoder: its weights lack {missing[0]}")
    if network.config.model_type == "vit_mae":
        network.config.mask_ratio = 0.0
    return network.eval().requires_grad_(False), processor


@contextmanager
def _no_remote_conversion() -> Iterator[None]:
    """Given .bin weights alone, transformers would ask a service to open a pull request on their repository."""
    unset = (switch := "DISABLE_SAFETENSORS_CONVERSION") not in os.environ
    os.environ.setdefault(switch, "true")
    try:
        yield
    finally:
        if unset:
            del os.environ[switch]


@functools.cache
def _words(name: str) -> Any:
    try:
        return _transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load the text tokenizer of {name}: {str(error).splitlines()[0]}") from error


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError("a hub encoder needs transformers: pip install 'probvc[hub]'") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
