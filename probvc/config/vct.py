"""The settings of VCT, with pixels, a hub encoder or text as its input, and of its mask model."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

import tyro

from probvc.config.base import ImageConfig, TrainingConfig, bounded, ramp
from probvc.errors import InputError


@dataclass(frozen=True)
class VCTConfig(ImageConfig):
    """VCT's model and guide."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.05, 1e-3)
    """The standard deviation of the Gaussian likelihood over pixels."""
    tokenizer: Literal["patch", "ae", "vq", "joint"] = "patch"
    """The image tokenizer: patches of colours and outlines, a pretrained autoencoder or VQ-VAE, or an autoencoder
    trained jointly."""
    grid: int = bounded(4, 1, 64)
    """An image is grid x grid image tokens."""
    concepts: int = bounded(20, 2, 256)
    """Concept tokens."""
    token_width: int = bounded(1, 1)
    """Numbers in each concept token. The paper's tokens are wide: they have as many as --model.hidden."""
    noise: float = bounded(0.2, 0)
    """Noise on the concept tokens, in training only. Without it, the disentangling loss is the only penalty."""
    hidden: int = bounded(64, 4)
    """The width of both transformers."""
    encoder_layers: int = bounded(1, 1)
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
    detokenizer: Literal["concept", "transformer", "cnn"] = "concept"
    """Cross-attention, or Table 2's alternatives to it."""
    generator: str | None = None
    """The name of your own frozen encoder and decoder, to use in place of the tokenizer; see probvc.generators."""
    _: KW_ONLY
    stride: Literal[4, 8] = 8
    """An autoencoder has a vector, or a code, for each block of so many pixels across."""
    query_width: int = bounded(0, 0)
    """The width of the cross-attention's queries and values; 0 leaves them as wide as what they read."""
    retired: tyro.conf.Suppress[Literal["compact", "published", "unmixed"] | None] = None
    """The networks of a stored run that are no longer trained."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.retired:
            return
        if self.concept_attention and self.narrow and self.encoder_layers == 1:
            raise InputError("narrow concepts can attend to each other only with two or more encoder-layers")
        unit = (4 if self.tokenizer == "patch" else self.stride) * self.grid
        if self.generator is None and self.image_size % unit:
            raise InputError(
                f"image-size must be a multiple of {unit} with this tokenizer and grid, not {self.image_size}"
            )

    @property
    def narrow(self) -> bool:
        return self.token_width != self.hidden

    @property
    def joint(self) -> bool:
        return self.generator is None and self.tokenizer == "joint"


@dataclass(frozen=True)
class VCTTraining(TrainingConfig):
    """Learn concepts that can be swapped, from unlabelled images."""

    model: VCTConfig = VCTConfig()
    data: str = "room"
    """A built-in set such as room, a folder of images, or a file of arrays."""
    steps: int = bounded(4000, 1)
    """Optimiser steps, with any of the image tokenizer's; every schedule stretches to this."""
    batch_size: int = bounded(64, 1)
    """Images per step."""
    lr: float = bounded(5e-3, 0, 1)
    """The peak learning rate."""
    log_every: int = bounded(100, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(2000, 1)
    """Steps between checkpoints and figures."""
    pretraining: float = bounded(0.15, 0, 1)
    """The share of the steps that train an autoencoder or a VQ-VAE, whose tokens are then fixed."""
    pretraining_batch_size: int = bounded(16, 1)
    """Images in each of those steps."""
    pretraining_rate: float = bounded(1.0, 0)
    """Their learning rate, as a multiple of --lr."""
    muon: bool = True
    """Step weight matrices by Muon, not AdamW."""
    weight_decay: float = bounded(0.05, 0)
    """Decoupled weight decay."""
    rate_weight: float = bounded(0.0003, 0)
    """Weight of the noisy tokens' KL from their prior."""
    disentangling_weight: float = bounded(0.05, 0)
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
    _: KW_ONLY
    spread_weight: float = bounded(0.004, 0)
    """Weight of the log of each token's range. Lower it for more tokens and finer pictures."""
    dependence_weight: float = bounded(0.03, 0)
    """Weight of how well each token can be predicted from another."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disentangling_weight and self.batch_size < 2:
            raise InputError("batch-size must be at least 2, since the disentangling loss swaps between two images")

    def pressure(self, progress: float) -> float:
        """The share of their weights that the rate and the spread have, when `progress` of the training is done."""
        return ramp(progress, 0, 0.2)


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
        if self.disentangling_weight or self.model.joint:
            raise InputError("a hub encoder allows neither the disentangling loss nor the joint tokenizer")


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
    """Rounds in which the tokens read the image."""
    reach: float = bounded(1.0, 0.01)
    """How far a token reaches before training, as a share of half the image's side."""
    starts: int = bounded(8, 1)
    """Draws of the tokens' seeds, of which the guide keeps the likeliest. Training uses one."""
    _: KW_ONLY
    competition: bool = True
    """Let tokens start at seeds and compete for the image. Without it they are the paper's prototypes."""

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
    _: KW_ONLY
    disentangling_weight: float = bounded(0.0, 0)
    """Weight of the Concept Disentangling Loss, against a pixel's log-likelihood. It needs --model.no-competition."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.disentangling_weight and self.model.competition:
            raise InputError("the disentangling loss needs tokens that keep their numbers; add --model.no-competition")
