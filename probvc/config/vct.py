"""The settings of VCT, with pixels, a hub encoder or text as its input, and of its mask model."""

import math
import os
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from probvc.config.base import ImageConfig, TrainingConfig, bounded, flag
from probvc.errors import InputError

_NOT_IN_UNMIXED = {
    *("model.decoder_layers", "model.codes", "model.commitment", "model.concept_positions"),
    *("pretraining", "pretraining_batch_size", "pretraining_rate", "prune"),
}


@dataclass(frozen=True)
class VCTConfig(ImageConfig):
    """VCT's model and guide. The defaults are those of the preset `compact`."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.05, 1e-3)
    """The standard deviation of the Gaussian likelihood over pixels."""
    tokenizer: Literal["ae", "vq", "joint", "patch", "pca"] = "ae"
    """The image tokenizer: a pretrained autoencoder or VQ-VAE, an autoencoder trained jointly, plain patches, or
    principal components, with which the concept tokens are unmixed by ICA."""
    grid: int = bounded(4, 1, 64)
    """An image is grid x grid image tokens."""
    concepts: int = bounded(10, 2, 256)
    """Concept tokens. With an autoencoder, half of them read colours and half read outlines."""
    token_width: int = bounded(2, 1)
    """Numbers in each concept token."""
    noise: float = bounded(0.1, 0)
    """Noise on the concept tokens, in training only."""
    hidden: int = bounded(64, 4)
    """The width of both transformers."""
    encoder_layers: int = bounded(2, 1)
    """Cross-attention layers in the Concept Tokenizer."""
    decoder_layers: int = bounded(3, 1)
    """Cross-attention layers in the Concept Detokenizer."""
    heads: int = bounded(0, 0)
    """Heads of the self-attention between those layers; 0 leaves it out."""
    gated: bool = False
    """Use the paper's wide GEGLU feed-forward layers."""
    fourier_bands: int = bounded(0, 0)
    """Frequencies of the Fourier positions joined to the image tokens; 0 adds learned positions instead."""
    codes: int = bounded(128, 2)
    """Entries in the VQ-VAE's codebook."""
    commitment: float = bounded(0.5, 0)
    """Weight of the VQ-VAE's commitment loss."""
    concept_positions: bool = True
    """Tell the detokenizer which concept token is which (Table 2, "w/ pos embedding")."""
    concept_attention: bool = False
    """Let the concepts attend to each other in the tokenizer (Table 2, "w/ self-attention")."""
    detokenizer: Literal["concept", "transformer", "cnn", "mlp"] = "concept"
    """Cross-attention, Table 2's alternatives to it, or the gated MLP that goes with principal components."""
    generator: str | None = None
    """The name of your own frozen encoder and decoder, to use in place of the tokenizer; see probvc.generators."""
    as_published: bool = field(default=False, kw_only=True)
    """Follow the authors' code in the details that have no flag of their own; docs/vct.md lists them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        strides = {"ae": 8, "joint": 8, "vq": 4, "patch": 1, "pca": 1}
        if self.likelihood != "gaussian" and not self.trains_on_pixels:
            raise InputError(
                f"a {self.likelihood} likelihood needs --model.tokenizer joint; the others train on tokens"
            )
        if self.unmixed != (self.detokenizer == "mlp") or (self.unmixed and self.generator is not None):
            raise InputError(
                "the pca tokenizer and the mlp detokenizer go together, with no generator: use --preset unmixed for "
                "them, and --preset compact for the others"
            )
        attention = self.encoder_layers > 1, self.heads, self.gated, self.fourier_bands, self.concept_attention
        if self.unmixed and (self.token_width > 1 or any(attention)):
            raise InputError(
                "with the pca tokenizer, each token is one number from one plain layer of cross-attention: use "
                "--preset compact for wider tokens or other layers"
            )
        if self.generator is not None or self.unmixed:
            return
        if self.image_size % (unit := strides[self.tokenizer] * self.grid):
            raise InputError(
                f"image-size must be a multiple of {unit} with this tokenizer and grid, not {self.image_size}"
            )
        if self.tokenizer in ("ae", "joint") and self.concepts % 2:
            raise InputError(f"concepts must be even, to be shared between colours and outlines, not {self.concepts}")

    @property
    def unmixed(self) -> bool:
        return self.tokenizer == "pca"

    @property
    def trains_on_pixels(self) -> bool:
        return self.generator is None and self.tokenizer == "joint"


@dataclass(frozen=True)
class VCTTraining(TrainingConfig):
    """Learn concepts that can be swapped, from unlabelled images."""

    model: VCTConfig = VCTConfig()
    data: str = "room"
    """A built-in set such as room, a folder of images, or a file of arrays."""
    steps: int = bounded(7000, 1)
    """Optimiser steps, with the image tokenizer's; every schedule stretches to this."""
    batch_size: int = bounded(32, 1)
    """Images per step."""
    lr: float = bounded(3e-3, 0, 1)
    """The peak learning rate."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    pretraining: float = bounded(0.22, 0, 1)
    """The share of the steps that train the image tokenizer, which is then frozen."""
    pretraining_batch_size: int = bounded(16, 1)
    """Images in each of those steps."""
    pretraining_rate: float = bounded(1.3, 0)
    """Their learning rate, as a multiple of --lr."""
    muon: bool = True
    """Step weight matrices by Muon, not AdamW."""
    weight_decay: float = bounded(0.05, 0)
    """Decoupled weight decay."""
    rate_weight: float = bounded(0.01, 0)
    """Weight of the noisy concepts' KL from their prior, which silences tokens that are not needed."""
    information_weight: float = bounded(0.01, 0)
    """Weight, late in training, of the information that each token holds."""
    palette_weight: float = field(default=0.0, kw_only=True, metadata={"bounds": (0, math.inf)})
    """Weight of how many tokens differ between images with the same colours; only for the preset unmixed."""
    prune: bool = True
    """Fade out a token whose value follows from the other tokens."""
    disentangling_weight: float = bounded(0.25, 0)
    """Weight of the Concept Disentangling Loss; 0 is Table 2's "wo L_dis"."""
    disentangling_start: float = bounded(0.15, 0, 1)
    """The share of the concepts' training that passes before that loss begins."""
    swaps: int = bounded(8, 1)
    """Images of each batch that enter that loss."""
    sharpness: float = bounded(3.0, 0)
    """The length of that loss's logits."""
    through_pixels: bool = False
    """Take swapped images to pixels and back, rather than stay with the predicted image tokens."""
    stop_gradient: bool = True
    """Let that loss train the Concept Tokenizer alone; turning this off is Table 2's "wo detach"."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disentangling_weight and self.batch_size < 2:
            raise InputError("batch-size must be at least 2, since the disentangling loss swaps between two images")
        if self.palette_weight and not self.model.unmixed:
            raise InputError("palette-weight needs the preset unmixed")

    def implied_by(self, names: set[str]) -> Self:
        """Refuse a flag that the preset `unmixed` would ignore."""
        ignored = sorted(name for name in names if name.replace("no_", "") in _NOT_IN_UNMIXED)
        if ignored and self.model.unmixed:
            raise InputError(f"{flag(ignored[0])} does nothing in the preset unmixed; add --preset compact")
        return self


@dataclass(frozen=True)
class HubConfig(VCTConfig):
    """VCT with a pretrained encoder as its image tokenizer. `tokenizer` then names only what draws the images."""

    encoder: str = "google/siglip-base-patch16-224"
    """A hub id or a local folder: CLIP or SigLIP to follow text, or any vision encoder."""
    components: int = bounded(384, 1)
    """The principal components of its features that are kept."""

    def absolute(self) -> Self:
        local = os.path.isdir(folder := os.path.expanduser(self.encoder))
        return replace(self, encoder=os.path.abspath(folder)) if local else self


@dataclass(frozen=True)
class HubTraining(VCTTraining):
    """Learn concepts from what a pretrained encoder makes of unlabelled images."""

    model: HubConfig = HubConfig()
    disentangling_weight: float = bounded(0.0, 0)
    """Weight of the Concept Disentangling Loss, which would run the encoder at every step, and so must be 0."""
    embedded: int = bounded(2048, 2)
    """So many images are embedded, once."""
    embedding_noise: float = bounded(0.3, 0)
    """Noise on their components, in training only."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disentangling_weight or self.model.tokenizer in ("joint", "pca"):
            raise InputError("a hub encoder allows neither the disentangling loss nor the joint tokenizer, nor pca")


@dataclass(frozen=True)
class TextTraining(TrainingConfig):
    """Teach a CLIP-style encoder the concepts of a trained run, so that text can draw and edit them."""

    model: HubConfig = HubConfig()
    """All but `encoder` and `components` are replaced by the teacher's."""
    data: str = "room"
    """Images like those that the teacher was trained on."""
    steps: int = bounded(2000, 1)
    """Optimiser steps; every schedule stretches to this."""
    batch_size: int = bounded(64, 1)
    """Images per step."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    teacher: str = "vct-room"
    """The VCT run whose concepts are learned. Its weights are copied into this run."""
    embedded: int = bounded(2048, 2)
    """So many images are embedded, once."""
    embedding_noise: float = bounded(0.5, 0)
    """Noise on their components, in training only."""


@dataclass(frozen=True)
class MaskConfig(ImageConfig):
    """The model and guide of VCT with its mask decoder."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.1, 1e-3)
    """The standard deviation of a pixel about its layer's colour."""
    width: int = bounded(32, 4)
    """Channels in the convolutional encoder."""
    concepts: int = bounded(6, 1, 255)
    """Tokens: as many as the objects and stretches of scenery in the fullest scene, less a plain backdrop."""
    token_width: int = bounded(18, 3)
    """Numbers in each token. The first two are its place."""
    grid: int = bounded(16, 2, 128)
    """An image is about grid x grid image tokens."""
    hidden: int = bounded(64, 8)
    """The width of the tokenizer and of the mask decoder; a multiple of 8."""
    iterations: int = bounded(3, 1)
    """Rounds in which the tokens compete for the image."""
    reach: float = bounded(1.0, 0.01)
    """How far a token reaches before training, as a share of half the image's side."""
    starts: int = bounded(8, 1)
    """Draws of the tokens' seeds, of which the guide keeps the likeliest. Training uses one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden % 8:
            raise InputError(f"hidden must be a multiple of 8, not {self.hidden}")


@dataclass(frozen=True)
class MaskTraining(TrainingConfig):
    """Learn a token for each object, from unlabelled scenes."""

    model: MaskConfig = MaskConfig()
    data: str = "objects-room"
    """A built-in set such as tetris, a folder of images, or a file of arrays."""
    steps: int = bounded(4000, 1)
    """Optimiser steps; every schedule stretches to this."""
    batch_size: int = bounded(16, 1)
    """Images per step."""
    lr: float = bounded(4e-3, 0, 1)
    """The peak learning rate."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(1000, 1)
    """Steps between checkpoints and figures."""
    pixels: int = bounded(256, 1)
    """Pixels of each image that a step draws and scores."""
    noise: float = bounded(0.1, 1e-3)
    """Noise on each token's appearance, in training only."""
    weight_decay: float = bounded(0.02, 0)
    """Decoupled weight decay."""
