"""What a tree is drawn on: a square of one size, or a real image of any shape with a background of its own."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from probvc.config import RICHConfig
from probvc.errors import InputError
from probvc.models.noise import noiseless, only_visible, pixel_noise
from probvc.models.rich.box_noise import box_noise_cost
from probvc.models.rich.level import Composite, Level, Patch, Primitive
from probvc.models.rich.likelihood import CorrelatedHeavyTails, CorrelatedNormal, OnBackground
from probvc.models.rich.overlap import overlap
from probvc.models.rich.scene import flat_parts, in_a_row
from probvc.nn.codebook import Components
from probvc.nn.rich.background import Background
from probvc.nn.rich.backgrounds import Backdrop, Backgrounds, memory_shape
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.filling import filled_in
from probvc.nn.rich.lettering import without_lettering
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import PatchMemory
from probvc.nn.rich.render import render
from probvc.nn.rich.spacing import Spacing
from probvc.nn.rich.templates import TemplateMemory
from probvc.nn.rich.tiles import Shape, Tiles, model_shape, resample
from probvc.nn.rich.tint import without_tint

if TYPE_CHECKING:
    from probvc.models.rich.model import RICHModel


class Observed(NamedTuple):
    """Images [n, 3, H, W] at the model's scale, and any mask [n, 1, H, W] of their visible pixels."""

    x: Tensor
    visible: Tensor | None


class Canvas(ABC):
    """The parts of RICH that depend on the kind of image. It has no weights: it gives them to its model."""

    background_dim: int

    @abstractmethod
    def build(self, model: "RICHModel") -> list[Level]:
        """Give a new model its memory and its background, and return its levels."""

    @abstractmethod
    def rebuild(self, model: "RICHModel") -> None:
        """Follow a config whose open settings have been filled in, and keep the weights."""

    @abstractmethod
    def seen_as(self, config: RICHConfig, shape: Shape) -> Shape:
        """The shape at which an image of `shape` is drawn and scored."""

    def observed(self, model: "RICHModel", x: Tensor, visible: Tensor | None) -> Observed:
        """The images as they are scored."""
        return Observed(x, visible)

    @abstractmethod
    def charges(self, model: "RICHModel", tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        """The default for `RICHModel.charges`."""

    def follow(self, model: "RICHModel", tree: dict[str, Nodes]) -> None:  # noqa: B027
        """Update any running averages of the charges with the tree of a training step."""

    @abstractmethod
    def sample_background(self, model: "RICHModel", shape: Shape) -> Backdrop | None:
        """What lies behind the nodes; None for black."""

    @abstractmethod
    def render(self, model: "RICHModel", tree: dict[str, Nodes], behind: Backdrop | None, shape: Shape) -> Tensor:
        """What the likelihood is centred on, [..., 3, H, W] after the plates' dimensions."""

    @abstractmethod
    def noise(self, config: RICHConfig, drawn: Tensor) -> dist.TorchDistribution:
        """The default likelihood of what was `drawn`."""

    @abstractmethod
    def over_pixels(
        self, likelihood: dist.TorchDistribution, behind: Backdrop | None, visible: Tensor | None
    ) -> dist.TorchDistribution:
        """From the likelihood of what was drawn, that of the image's `visible` pixels."""

    def picture(self, likelihood: dist.TorchDistribution, drawn: Tensor, behind: Backdrop | None) -> Tensor:
        """The image without its noise."""
        return noiseless(likelihood, drawn)


class Square(Canvas):
    """The paper's canvas: turned templates are painted on black, or on a smooth field, with independent noise."""

    background_dim = 48

    def build(self, model: "RICHModel") -> list[Level]:
        config, levels = model.config, []
        model.memory = TemplateMemory(config.templates, config.shape_dim, bool(config.textured))
        model.background = Background(self.background_dim) if config.background else None
        model.spacing = Spacing()
        parent: int | Components = config.what_dim
        for name, dim, cells in _grids(config):
            appearance = Primitive(model.memory) if dim == -1 else Composite(config)
            levels.append(Level(name, dim, cells, parent, appearance))
            if isinstance(appearance, Composite):
                parent = appearance.components
        return levels

    def rebuild(self, model: "RICHModel") -> None:
        config, like = model.config, next(model.parameters())
        if config.textured and model.memory.textures is None:
            model.memory.add_textures()
        if config.background and model.background is None:
            model.background = Background(self.background_dim).to(like)
        for level, (_, _, cells) in zip(model.levels, _grids(config), strict=True):
            level.cells = cells.to(like)

    def seen_as(self, config: RICHConfig, shape: Shape) -> Shape:
        if shape != (size := config.image_size, size):
            raise InputError(f"this model draws images of {size} x {size}; only a tiled one takes another shape")
        return shape

    def charges(self, model: "RICHModel", tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        if len(tree) == 1:
            return {}
        parts = flat_parts(tree)
        nats = {"overlap": model.spacing.charge(parts.frame, parts.pres)[(..., *[None] * len(tree))]}
        if model.ratio_noise:
            nats["box_noise"] = box_noise_cost(tree, model.ratio_noise, model.config)
        return nats

    def follow(self, model: "RICHModel", tree: dict[str, Nodes]) -> None:
        parts = flat_parts(tree)
        model.spacing.count(parts.frame, parts.pres > 0.5)

    def sample_background(self, model: "RICHModel", shape: Shape) -> Backdrop | None:
        if model.background is None:
            return None
        return Backdrop(model.background(pyro.sample("background_what", model.background_prior()), shape[0]))

    def render(self, model: "RICHModel", tree: dict[str, Nodes], behind: Backdrop | None, shape: Shape) -> Tensor:
        field = None if behind is None else behind.image.flatten(-4 - len(tree), -4)
        return render(list(tree.values()), model.memory, shape[0], field).unflatten(-4, (-1, *[1] * len(tree)))

    def noise(self, config: RICHConfig, drawn: Tensor) -> dist.TorchDistribution:
        return pixel_noise(config, drawn)

    def over_pixels(
        self, likelihood: dist.TorchDistribution, behind: Backdrop | None, visible: Tensor | None
    ) -> dist.TorchDistribution:
        return only_visible(likelihood, visible)


class Tiled(Canvas):
    """Cells tile an image of any shape, and nodes draw their contrast with a background that has latents of its own:

    background_addr     ~ p(addr)             one of a few fixed scenes, if the images have any ...
    background_switch   ~ p(switch | addr)    ... and which of its pixels show their second colour
    background_what     ~ N(0, I)             uneven light
    background_contrast ~ N(0, 1)             how far this image's objects stand out
    contrast(image, background) ~ N(render(tree), Σ), with noise that is correlated between neighbouring pixels
    """

    background_dim = Backgrounds.dim
    things = "part"
    """The level whose nodes are the things that show."""

    def build(self, model: "RICHModel") -> list[Level]:
        config = model.config
        model.patches = PatchMemory(config.templates, config.what_dim)
        self.rebuild(model)
        return [Level("part", -1, Tiles(), config.what_dim, Patch(config.templates, config.what_dim))]

    def rebuild(self, model: "RICHModel") -> None:
        config = model.config
        kept = memory_shape(config.usual_shape, self.seen_as(config, config.usual_shape))
        backgrounds = Backgrounds(config.scenes or 0, kept, config.polarity or "either", config.contrast or 0.5)
        model.backgrounds = backgrounds.to(model.patches.templates)

    def seen_as(self, config: RICHConfig, shape: Shape) -> Shape:
        return model_shape(shape, config.object_size)

    def observed(self, model: "RICHModel", x: Tensor, visible: Tensor | None) -> Observed:
        """Resampled so that objects have the size that the model knows, without lettering, and perhaps untinted."""
        shape = model.seen_as((x.shape[2], x.shape[3]))
        if visible is not None:  # hidden pixels would otherwise seep into their neighbours
            x, visible = filled_in(x, visible), resample(visible.to(x), shape) > 0.5
        x = without_lettering(resample(x, shape)) if model.config.lettering else resample(x, shape)
        return Observed(without_tint(x) if model.backgrounds.is_grey else x, visible)

    def charges(self, model: "RICHModel", tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        nats = model.config.overlap_nats
        return {"overlap": nats * overlap(tree["part"], shape).sum(-1, keepdim=True)} if nats else {}

    def sample_background(self, model: "RICHModel", shape: Shape) -> Backdrop:
        backgrounds = model.backgrounds
        addr = switch = torch.ones_like(backgrounds.scene_logits)
        if backgrounds.has_scenes:
            addr = pyro.sample("background_addr", model.address(backgrounds.scene_logits))
            switch = pyro.sample(
                "background_switch", model.presence(backgrounds.switch_logits(addr, shape)).to_event(2)
            )
        what = pyro.sample("background_what", model.background_prior())
        contrast = pyro.sample("background_contrast", model.standard_normal(1))
        return Backdrop(backgrounds(addr, switch, what, shape), backgrounds.unit(contrast))

    def render(self, model: "RICHModel", tree: dict[str, Nodes], behind: Backdrop | None, shape: Shape) -> Tensor:
        return model.plated(model.patches.render(in_a_row(tree, self.things), shape))

    def noise(self, config: RICHConfig, drawn: Tensor) -> dist.TorchDistribution:
        if config.likelihood == "gaussian":
            return CorrelatedNormal(drawn, config.contrast_sigma)
        return CorrelatedHeavyTails(drawn, config.contrast_sigma, config.likelihood)

    def over_pixels(
        self, likelihood: dist.TorchDistribution, behind: Backdrop | None, visible: Tensor | None
    ) -> dist.TorchDistribution:
        assert behind is not None
        return OnBackground(only_visible(likelihood, visible), behind, visible)

    def left_for_nodes(self, observed: Tensor, behind: Backdrop | None) -> Tensor:
        """What the nodes must draw, of images [n, channels, H, W] as they are observed."""
        assert behind is not None
        return behind.contrast_of(observed[:, None])[:, 0]

    def picture(self, likelihood: dist.TorchDistribution, drawn: Tensor, behind: Backdrop | None) -> Tensor:
        assert behind is not None
        return behind.with_contrast(noiseless(likelihood, drawn))


def _grids(config: RICHConfig) -> list[tuple[str, int, Cells]]:
    """Each level's name, plate dimension and cells, from the top."""
    grids, parent_size = [], 1.0
    for dim, (name, level) in enumerate(config.levels.items(), start=-len(config.levels)):
        grids.append((name, dim, Cells(level.grid, level.overlap, level.size / parent_size, dim, level.slots)))
        parent_size = level.size
    return grids
