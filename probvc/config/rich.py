"""The settings of RICH and of its two baselines."""

import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import tyro

from probvc.config.base import Checked, ImageConfig, TrainingConfig, bounded, open_field
from probvc.errors import InputError

SMALLEST_WINDOW = 0.02
SMALLEST_OBJECT = 4.0
_USUAL_NOISE, _FIGURE_NOISE = 1.2, 2.5  # in a tiled model's contrast and in a figure, as multiples of sigma
_STEPS_FROM_EXAMPLES = 400
EXACT_OVERLAP = 1000.0  # on a scene that repeats exactly, under whose low noise a split gains far more

Polarity = Literal["brighter", "darker", "either"]

ONLY_FOR: dict[Literal["tiles", "square"], tuple[str, ...]] = {
    "tiles": (
        *("model.object_size", "model.scenes", "model.polarity", "model.contrast", "model.noise"),
        *("model.image_shape", "model.lettering", "model.figure", "examples", "features"),
        *("model.things", "model.part_size", "model.most_parts", "model.turning"),
    ),
    "square": (
        *("model.objects", "model.parts", "model.groups", "model.shape_dim", "model.max_angle", "model.components"),
        *("model.background", "model.textured", "ratio_noise", "boundary_weight"),
    ),
}
"""The settings that only a tiled model has, and those that only a square one has. Changing one chooses that form."""

MOST_CHILDREN = 5
"""Of an inner node, since the guide tries them in every order."""
MOST_PARTS = 64
"""Of an object among clutter."""


def _top_level(flag: str) -> Any:
    return tyro.conf.arg(name=flag, prefix_name=False)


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
class RICHConfig(ImageConfig):
    """RICH's model and guide."""

    objects: LevelConfig = LevelConfig(overlap=3.0)
    """The cells that hold a scene's objects."""
    parts: LevelConfig = LevelConfig()
    """The cells that hold an object's parts."""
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
    retired: tyro.conf.Suppress[Literal["matching", "tree"] | None] = open_field(None)
    """In a run of format 1 or 2, the guide that it was stored with; see `probvc.runs.retired`."""
    proposals: tyro.conf.Suppress[int] = open_field(4, 2, 8)
    """For the retired matching guide, the positions across a part's window from which it looks for one."""
    depth: int = bounded(2, 1, 3)
    """Levels below the scene: 1 is parts alone, 2 is objects of parts, and 3 is groups of objects of parts."""
    groups: LevelConfig = LevelConfig(overlap=3.0)
    """With depth 3, the cells that hold a scene's groups."""
    object_size: Annotated[float, _top_level("object-size")] = open_field(0.0, 0)
    """The usual object's width, in the images' own pixels; 0 to estimate it."""
    scenes: int | None = open_field(None)
    """Fixed scenes that the background remembers; 0 for uneven light alone. By default, as many as help."""
    polarity: Polarity | None = open_field(None)
    """Whether objects are brighter or darker than their background. By default it is estimated."""
    contrast: float = open_field(0.0, 0, 4)
    """The usual distance of an object's colour from the background's; 0 to estimate it."""
    image_shape: tuple[int, int] | None = open_field(None)
    """The height and width of the scenes, and of samples. By default, the commonest among the images."""
    noise: float = open_field(0.0, 0)
    """The noise in the contrast, as a multiple of sigma; 0 for 1.2, less on an exact scene, or 2.5 in a figure."""
    tiles: bool | None = open_field(None)
    """Find whole objects in images of any size, rather than a tree in a square. By default the images decide."""
    figure: bool | None = open_field(None)
    """Explain what a tokenizer sees of things, rather than the pixels. By default, given examples or clutter."""
    things: Literal["objects", "parts", "either"] | None = open_field(None)
    """Make a figure's things objects that have parts, or parts of larger objects. By default they stand alone."""
    part_size: float = open_field(0.0, 0, 1)
    """With --model.things, the usual part's width as a share of its object's; 0 to estimate it."""
    most_parts: int = open_field(0, 0, MOST_PARTS)
    """With --model.things, the parts that an object can have; 0 for 3 inside a thing, or to estimate it."""
    turning: bool = open_field(False)
    """Let a figure's outlines turn within their boxes, so that one template serves every direction."""
    lettering: bool | None = open_field(None)
    """Paint out burnt-in lettering and scale bars on plain ground. By default, unless the objects look like them."""
    overlap: float = open_field(160.0, 0)
    """In a tiled model, the nats that two nodes pay for lying in one place. More of them split fewer objects."""
    ascent: int = open_field(4, 0, 1000)
    """Steps of ascent on the joint with which `parse` follows the guide's mode; 0 for that mode itself."""
    voting: tyro.conf.Suppress[bool] = open_field(False)
    """Whether the guide's cells vote on each object, as in tiled runs of format 2."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.object_size < SMALLEST_OBJECT:
            raise InputError(f"object-size must be at least {SMALLEST_OBJECT:g} pixels, not {self.object_size}")
        if not 0 <= (self.scenes or 0) <= 32:
            raise InputError(f"scenes must be between 0 and 32, not {self.scenes}")
        if min(self.usual_shape) < 1:
            raise InputError(f"image-shape must be a positive height and width, not {self.image_shape}")
        if self.things == "either" and self.depth == 1:
            object.__setattr__(self, "things", None)
        if self.things or self.turning:
            if self.figure is False:
                raise InputError(
                    f"--model.{'things' if self.things else 'turning'} is for a model that observes a figure"
                )
            object.__setattr__(self, "figure", True)
        if self.figure:
            if self.tiles is False:
                raise InputError("--model.figure is for a tiled model")
            object.__setattr__(self, "tiles", True)
        if self.tiles:
            if self.depth > 2:
                raise InputError("tiles hold objects, and no groups; --model.depth 3 needs a tree in a square")
            object.__setattr__(self, "depth", 2 if self.things else 1)  # with one level, each object is its own part
        if self.most_children > MOST_CHILDREN and self.retired != "matching":
            raise InputError(
                f"an object or a group may have up to {MOST_CHILDREN} children, not {self.most_children}; "
                f"for {MOST_CHILDREN}, give their level a grid of 1 and {MOST_CHILDREN} slots"
            )

    @property
    def tiled(self) -> bool:
        """Whether the top level's cells tile an image of any shape. If not, the model is a tree in a square."""
        return bool(self.tiles)

    @property
    def parts_in_a_thing(self) -> int:
        """The most that there can be."""
        return self.most_parts or 3 if self.things in ("objects", "either") else 0

    @property
    def thing_share(self) -> float:
        """The usual thing's width as a share of its object's, which it is itself unless things are parts."""
        return self.part_size or 0.25 if self.things == "parts" else 1.0

    @property
    def most_children(self) -> int:
        """That an inner node can have."""
        return max((level.degree for level in list(self.levels.values())[1:]), default=0)

    @property
    def input_size(self) -> int | None:
        return None if self.tiled else self.image_size

    @property
    def contrast_sigma(self) -> float:
        """The scale of a tiled model's noise."""
        return self.sigma * (self.noise or (_FIGURE_NOISE if self.figure else _USUAL_NOISE))

    @property
    def overlap_nats(self) -> float:
        """`overlap` is for the default noise. Under less noise a split gains more, and so pays more."""
        return self.overlap * (RICHConfig.sigma * _USUAL_NOISE / self.contrast_sigma) ** 2

    @property
    def usual_shape(self) -> tuple[int, int]:
        return self.image_shape or super().usual_shape

    @property
    def levels(self) -> dict[str, LevelConfig]:
        """The levels below the scene, from the top; the names begin the names of their sites."""
        usual = [("group", self.groups, 1.0), ("object", self.objects, 0.5), ("part", self.parts, 0.25)]
        own = usual[-self.depth :]
        return {name: dataclasses.replace(level, size=level.size or size) for name, level, size in own}


@dataclass(frozen=True)
class RICHTraining(TrainingConfig):
    """Learn objects and parts from unlabelled scenes."""

    model: RICHConfig = RICHConfig()
    examples: str | None = None
    """A few boxes or outlines around things of the kind that is wanted, in any format of --labels."""
    features: str = "facebook/dinov2-small"
    """Among clutter, the frozen encoder that tells kinds apart: a hub's name, a folder, or none for pixels alone."""
    temperature: float = bounded(0.5, 0.01)
    """Temperature of the relaxed presence and address samples."""
    ratio_noise: float = bounded(0.03, 0)
    """Noise inside each object's box, which tightens it; annealed to 0."""
    boundary_weight: float = bounded(0.0, 0)
    """Weight of the colour-filtered boundary loss; annealed to 0."""

    def implied_by(self, names: set[str]) -> Self:
        """A flag chooses what has it, even if it repeats the default. Every preset is for a square model."""

        def named(*settings: str) -> bool:
            return any(f"{name}.".startswith(f"{each}.") for name in names for each in settings)

        if named("examples", "model.things"):  # the tokenizer's figures are quickly learned
            model = dataclasses.replace(self.model, things="either") if named("model.depth") else self.model
            return dataclasses.replace(self, steps=_STEPS_FROM_EXAMPLES, model=model)
        if named(*ONLY_FOR["square"], "model.depth", "model.image_size", "preset"):
            return dataclasses.replace(self, model=dataclasses.replace(self.model, tiles=False))
        return self


@dataclass(frozen=True)
class SPAIRTraining(RICHTraining):
    """Train the baseline that finds parts but not objects: a parallel SPAIR, which is RICH with one level."""

    model: RICHConfig = RICHConfig(depth=1, parts=LevelConfig(grid=4, overlap=3.0))
