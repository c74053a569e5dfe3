"""Every setting, as frozen dataclasses. The command line's flags and `config.json` are made from these.

Nothing here imports torch, so that `--help` is quick.
"""

import dataclasses
import math
import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from probvc.errors import InputError

__all__ = [
    "HubConfig",
    "HubTraining",
    "LevelConfig",
    "MaskConfig",
    "MaskTraining",
    "RICHConfig",
    "RICHTraining",
    "SPAIRTraining",
    "TextTraining",
    "VAEConfig",
    "VAETraining",
    "VCTConfig",
    "VCTTraining",
]

Config = TypeVar("Config")
SMALLEST_WINDOW = 0.02


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value must be finite and lie in [low, high]."""
    return field(default=default, metadata={"bounds": (low, high)})


def open_field(default: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A field that training settles from the images, unless it is given another value than `default`."""
    return field(default=default, metadata={"open": True} | ({} if default is None else {"bounds": (low, high)}))


@dataclass(frozen=True)
class Checked:
    """A config that refuses values outside its fields' bounds."""

    def __post_init__(self) -> None:
        for item in dataclasses.fields(self):
            if "bounds" not in item.metadata:
                continue
            (low, high), value = item.metadata["bounds"], getattr(self, item.name)
            if not (math.isfinite(value) and low <= value <= high):
                allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
                raise InputError(f"{item.name.replace('_', '-')} must be {allowed}, not {value}")


@dataclass(frozen=True)
class LevelConfig(Checked):
    """One level of RICH's tree."""

    size: float = open_field(0.0, 0, 1)
    """The usual side of a node's square window, as a share of the image's side; 0 to estimate it from the images."""
    grid: int = bounded(2, 1, 8)
    """Each parent has grid x grid cells."""
    overlap: float = bounded(1.0, 0, 4)
    """How far a cell reaches into its neighbours, in half cells."""
    slots: int = bounded(1, 1, 16)
    """The children that one cell can hold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.size < SMALLEST_WINDOW:
            raise InputError(f"size must be between {SMALLEST_WINDOW} and 1, or 0 to estimate it, not {self.size}")

    @property
    def degree(self) -> int:
        """The most children that a parent can have."""
        return self.grid**2 * self.slots


@dataclass(frozen=True)
class ImageConfig(Checked):
    """What every model assumes about its images."""

    image_size: int = bounded(128, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.3, 1e-3)
    """The standard deviation of the Gaussian likelihood."""
    width: int = bounded(48, 4)
    """Channels in the convolutional encoders."""


@dataclass(frozen=True)
class RICHConfig(ImageConfig):
    """RICH's model and guide."""

    objects: LevelConfig = LevelConfig(overlap=3.0)
    parts: LevelConfig = LevelConfig()
    templates: int = bounded(8, 1, 256)
    """Slots in the template memory."""
    shape_dim: int = bounded(0, 0, 32)
    """The length of z_shape, which deforms a template; 0 for rigid parts."""
    max_angle: float = bounded(180.0, 0, 180)
    """How far a part may be turned from its template, in degrees."""
    what_dim: int = bounded(8, 1)
    """The length of scene_what and object_what."""
    components: int = bounded(32, 1)
    """Gaussians in the prior over object_what; 1 is the paper's prior."""
    background: bool | None = open_field(None)
    """Draw the parts on a learned, smooth background. By default, unless the images' is black."""
    textured: bool | None = open_field(None)
    """Give each template a pattern of colours. By default, unless the parts are plain."""
    proposals: int = bounded(4, 2, 8)
    """Positions from which the guide looks for a part, across its window. Raise it where parts' centres lie close."""
    depth: int = bounded(2, 1, 3)
    """Levels below the scene: 1 is parts alone, 2 is objects of parts, and 3 is groups of objects of parts."""
    groups: LevelConfig = LevelConfig(overlap=3.0)

    @property
    def levels(self) -> dict[str, LevelConfig]:
        """The levels below the scene, from the top; the names begin the names of their sites."""
        usual = [("group", self.groups, 1.0), ("object", self.objects, 0.5), ("part", self.parts, 0.25)]
        return {name: dataclasses.replace(level, size=level.size or size) for name, level, size in usual[-self.depth :]}


@dataclass(frozen=True)
class VAEConfig(ImageConfig):
    """The baseline VAE."""

    latent_dim: int = bounded(128, 1)
    """The length of scene_what."""


@dataclass(frozen=True)
class VCTConfig(ImageConfig):
    """VCT's model and guide."""

    image_size: int = bounded(64, 16, 1024)
    """Images are padded to a square and resized to this side."""
    sigma: float = bounded(0.05, 1e-3)
    """The standard deviation of the Gaussian likelihood over pixels."""
    tokenizer: Literal["ae", "vq", "joint", "patch"] = "ae"
    """The image tokenizer: a pretrained autoencoder or VQ-VAE, an autoencoder trained jointly, or plain patches."""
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
    detokenizer: Literal["concept", "transformer", "cnn"] = "concept"
    """Cross-attention, or Table 2's alternatives to it."""
    generator: str | None = None
    """The name of your own frozen encoder and decoder, to use in place of the tokenizer; see probvc.generators."""

    def __post_init__(self) -> None:
        super().__post_init__()
        strides = {"ae": 8, "joint": 8, "vq": 4, "patch": 1}
        if self.tokenizer not in strides or self.detokenizer not in ("concept", "transformer", "cnn"):
            raise InputError(f"the tokenizer {self.tokenizer!r} or the detokenizer {self.detokenizer!r} is unknown")
        if self.generator is not None:
            return
        if self.image_size % (unit := strides[self.tokenizer] * self.grid):
            raise InputError(
                f"image-size must be a multiple of {unit} with this tokenizer and grid, not {self.image_size}"
            )
        if self.tokenizer in ("ae", "joint") and self.concepts % 2:
            raise InputError(f"concepts must be even, to be shared between colours and outlines, not {self.concepts}")


@dataclass(frozen=True)
class HubConfig(VCTConfig):
    """VCT with a pretrained encoder as its image tokenizer. `tokenizer` then names only what draws the images."""

    encoder: str = "google/siglip-base-patch16-224"
    """A hub id or a local folder: CLIP or SigLIP to follow text, or any vision encoder."""
    components: int = bounded(384, 1)
    """The principal components of its features that are kept."""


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


@dataclass(frozen=True, kw_only=True)
class Reading(Checked):
    """How to read a file of arrays, where it is ambiguous."""

    key: str | None = None
    """The name of the array of images, in a file that holds several."""
    layout: str | None = None
    """The axes of that array: NHWC, NCHW or NHW, or for one image HWC, CHW or HW."""
    range: tuple[float, float] | None = None
    """The values in that array that mean black and white."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.range is not None and not -math.inf < self.range[0] < self.range[1] < math.inf:
            raise InputError(f"range must be two finite numbers, the lower first, not {self.range}")

    def reading(self) -> dict[str, Any]:
        """These settings, as keyword arguments of `probvc.data.load`."""
        return {"key": self.key, "layout": self.layout, "range": self.range}


@dataclass(frozen=True)
class TrainingConfig(Reading):
    """What the training loop needs, whatever the model."""

    model: ImageConfig = ImageConfig()
    data: str = "shapes2d"
    """A built-in set such as shapes2d or digits, a folder of images, or a file of arrays."""
    steps: int = bounded(1200, 1)
    """Optimiser steps; every schedule stretches to this."""
    seed: int = bounded(0, 0, 2**31)
    """Seeds the weights, the order of the images and every sample."""
    batch_size: int = bounded(12, 1)
    """Images per step."""
    lr: float = bounded(2e-3, 0, 1)
    """Adam's peak learning rate."""
    init: str | None = None
    """Start from the weights of this run. On the command line its settings become the defaults, with --lr 7e-4."""
    log_every: int = bounded(20, 1)
    """Steps between lines of metrics.jsonl."""
    save_every: int = bounded(250, 1)
    """Steps between checkpoints and figures."""


@dataclass(frozen=True)
class RICHTraining(TrainingConfig):
    """Learn objects and parts from unlabelled scenes."""

    model: RICHConfig = RICHConfig()
    sleep_weight: float = bounded(1000.0, 0)
    """Weight of the sleep term; 0 leaves the paper's objective alone."""
    dreams: int = bounded(16, 1)
    """Dreamt scenes per step."""
    temperature: float = bounded(0.5, 0.01)
    """Temperature of the relaxed presence and address samples."""
    ratio_noise: float = bounded(0.03, 0)
    """Noise inside each object's box, which tightens it; annealed to 0."""
    boundary_weight: float = bounded(0.0, 0)
    """Weight of the colour-filtered boundary loss; annealed to 0."""
    occlusion: float = bounded(0.0, 0, 2)
    """How far a dreamt object may reach behind another, as a share of half a part's window; 0 keeps them apart."""


@dataclass(frozen=True)
class SPAIRTraining(RICHTraining):
    """Train the baseline that finds parts but not objects: a parallel SPAIR, which is RICH with one level."""

    model: RICHConfig = RICHConfig(depth=1, parts=LevelConfig(grid=4, overlap=3.0))


@dataclass(frozen=True)
class VAETraining(TrainingConfig):
    """Train the baseline that RICH's likelihood is compared with."""

    model: VAEConfig = VAEConfig()
    steps: int = bounded(6000, 1)
    """Optimiser steps; 2400 take about as long as a default RICH run."""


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
        if self.disentangling_weight or self.model.tokenizer == "joint":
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


TETRIS = MaskTraining(model=MaskConfig(image_size=35, concepts=3, reach=0.5), data="tetris")
PAPER_VCT = VCTTraining(
    model=VCTConfig(
        tokenizer="vq",
        width=256,
        grid=16,
        concepts=20,
        token_width=256,
        noise=0.0,
        hidden=256,
        encoder_layers=6,
        decoder_layers=4,
        heads=6,
        gated=True,
        fourier_bands=6,
        concept_positions=False,
    ),
    steps=3_000_000,
    lr=1e-4,
    pretraining=0.02,
    pretraining_batch_size=128,
    pretraining_rate=2.0,
    muon=False,
    weight_decay=0.0,
    rate_weight=0.0,
    information_weight=0.0,
    prune=False,
    disentangling_weight=1.0,
    disentangling_start=0.0,
    swaps=32,
    sharpness=1.0,
    through_pixels=True,
)
DEFORMABLE = RICHTraining(
    model=RICHConfig(templates=24, shape_dim=2, max_angle=45, textured=False), boundary_weight=1.0
)
SOLID = RICHTraining(
    model=RICHConfig(templates=16, shape_dim=2, max_angle=10, textured=True, proposals=5), occlusion=0.9
)


def _one_level(config: RICHTraining) -> SPAIRTraining:
    model = dataclasses.replace(config.model, depth=1, parts=SPAIRTraining.model.parts)
    return dataclasses.replace(SPAIRTraining(**vars(config)), model=model)


MODELS: dict[str, type[TrainingConfig]] = {
    "rich": RICHTraining,
    "vct": VCTTraining,
    "vct-hub": HubTraining,
    "vct-masks": MaskTraining,
    "vct-text": TextTraining,
    "vae": VAETraining,
    "spair": SPAIRTraining,
}
_TREES = {"rigid": RICHTraining(), "deformable": DEFORMABLE, "solid": SOLID}
PRESETS: dict[str, dict[str, TrainingConfig]] = {  # each model's first is its default ...
    "rich": dict(_TREES),
    "vct": {
        "compact": VCTTraining(),
        "paper": PAPER_VCT,
        "objects": MaskTraining(),
        "tetris": TETRIS,
        "hub": HubTraining(),
        "text": TextTraining(),
    },
    "vae": {"default": VAETraining()},
    "spair": {name: _one_level(config) for name, config in _TREES.items()},
}
# ... but for these built-in sets, if it has that one.
_SUITED = {"digits": "deformable", "shapes3d": "solid", "tetris": "tetris", "objects-room": "objects"}


def default_config(model: str, data: str = "", preset: str | None = None) -> TrainingConfig:
    """The named preset of a model, or else the one that suits `data`."""
    presets, suited = PRESETS[model], _SUITED.get(re.split("[:@]", data)[0], "")
    if preset is not None and preset not in presets:
        raise InputError(f"{model} has no preset {preset!r}; choose from {', '.join(presets)}")
    return presets[preset or (suited if suited in presets else next(iter(presets)))]


def model_name(config: TrainingConfig) -> str:
    names = {kind: name for name, kind in MODELS.items()}
    return next(names[kind] for kind in type(config).__mro__ if kind in names)


def family(config: TrainingConfig) -> str:
    """The MODEL of `probvc train MODEL` that makes such a run."""
    return model_name(config).partition("-")[0]


def settle(config: Config, earlier: Any) -> Config:
    """`config`, with whatever it leaves open taken from an `earlier` config of its kind."""
    if not isinstance(earlier, Checked) or not isinstance(config, type(earlier)):
        return config
    changes = {}
    for item in dataclasses.fields(earlier):
        value = getattr(config, item.name)
        if dataclasses.is_dataclass(value):
            changes[item.name] = settle(value, getattr(earlier, item.name))
        elif item.metadata.get("open") and value == item.default:
            changes[item.name] = getattr(earlier, item.name)
    return dataclasses.replace(config, **changes)


def differences(stored: Any, given: Any, prefix: str = "--") -> list[str]:
    """The flags in which two configs differ, with both values."""
    if type(stored) is not type(given):
        return [f"it is a {model_name(stored)} run"]
    found = []
    for item in dataclasses.fields(stored):
        flag, before, now = prefix + item.name.replace("_", "-"), getattr(stored, item.name), getattr(given, item.name)
        if dataclasses.is_dataclass(before):
            found += differences(before, now, f"{flag}.")
        elif before != now:
            found.append(f"{flag} was {before}, not {now}")
    return found


def from_dict(default: Config, values: dict[str, Any]) -> Config:
    """`default` with the nested `values` put in, so that settings which an old run lacks keep their defaults."""
    changes = {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}
    changes |= {
        name: from_dict(getattr(default, name), each) for name, each in values.items() if isinstance(each, dict)
    }
    return dataclasses.replace(default, **changes)  # type: ignore[type-var]
