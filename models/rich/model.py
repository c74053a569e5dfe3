"""RICH's generative model: a scene is a tree of objects and parts, and the image is its rendering."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, Literal, cast, get_args

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from probvc.config import RICHConfig, RICHTraining, TrainingConfig
from probvc.distributions import Address, Presence, logits_of, weight
from probvc.errors import InputError, whole_number
from probvc.models.images import Images
from probvc.models.noise import noiseless
from probvc.models.program import Model, given_or_default
from probvc.models.rich.box_noise import box_noise_cost
from probvc.models.rich.level import ChildPrior, Composite, Level, Patch, Primitive
from probvc.models.rich.likelihood import CorrelatedHeavyTails, CorrelatedNormal, OnBackground
from probvc.models.rich.scene import Scene, flat_parts, walk
from probvc.nn.codebook import Components
from probvc.nn.rich.background import Background
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.frames import compose
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import PatchMemory
from probvc.nn.rich.render import render
from probvc.nn.rich.scenery import Scenery, memory_shape
from probvc.nn.rich.spacing import Spacing
from probvc.nn.rich.templates import TemplateMemory
from probvc.nn.rich.tiles import Shape, Tiles, model_shape, resample
from probvc.nn.rich.tint import without_tint

Mode = Literal["hard", "relaxed", "discrete"]
_BACKGROUND_DIM = 48
UNTRACEABLE = "RICH cannot be traced by the JIT, since its shapes depend on which nodes are present; use Trace_ELBO"


class RICHModel(Model):
    """p(x, z), Eq. 1 of the paper. For each node v below the scene, with parent u:

        scene_what ~ N(0, I)
        pres_v     ~ p(pres | what_u)          and if it is 0, v and its subtree are left out
        pose_v     ~ p(pose | what_u)          position, scale, angle and depth, relative to u
        what_v     ~ p(what | what_u)          an object (Eq. 8) ...
        ratio_v    ~ p(ratio | what_v)         ... and its bounding box
        addr_v     ~ p(addr | what_u)          or a part (Eq. 6): its template ...
        what_v     ~ p(what | M[addr_v])       ... and its colour and shape
        image      ~ N(render(tree), σ² I)

    Each line is a method that a subclass may override: `scene_prior`, `pres_prior`, `pose_prior`, `what_prior`,
    `ratio_prior`, `addr_prior` and `likelihood`. `image_latents` and `node_latents` add lines.

    With `config.background` the tree is drawn on a smooth field, made from background_what ~ N(0, I).

    For the `learned` guide the model is *tiled*: one level of cells covers an image of any shape, and each node is a
    whole object. The nodes draw their contrast with a background that has latents of its own:

        background_addr     ~ p(addr)             one of a few fixed scenes, if the images have any ...
        background_switch   ~ p(switch | addr)    ... and which of its pixels show their second colour
        background_what     ~ N(0, I)             uneven light
        background_contrast ~ N(0, 1)             how far this image's objects stand out
        contrast(image, background) ~ N(render(tree), Σ), with noise that is correlated between neighbouring pixels

    Args:
        config: The tree, the memory and the likelihood; by default, objects of parts in 128 x 128 pixels.

    Attributes:
        mode: How the discrete latents are drawn, here and in the guide. `"hard"`: exact samples with
            straight-through gradients. `"relaxed"`: soft samples, for training; the loss is then not a bound.
            `"discrete"`: plain Bernoulli and categorical sites with nothing masked, for MCMC, autoguides and
            score-function estimators.
        temperature: Of the relaxed samples, and of the hard ones' gradients.
        ratio_noise: The deviation of the noise inside each box. Training alone sets it.

    Example:
        >>> RICHModel()(batch_size=2).nodes["part"].pres.shape  # images, objects, parts
        torch.Size([2, 4, 4])
    """

    config: RICHConfig

    def __init__(self, config: RICHConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, RICHConfig)
        self.mode: Mode = "hard"
        self.temperature = 0.5
        self.ratio_noise = 0.0
        self.background: Background | None = None
        levels = []
        if config.tiled:
            self.patches = PatchMemory(config.templates, config.what_dim)
            self.scenery = self._blank_scenery()
            levels.append(Level("part", -1, Tiles(), config.what_dim, Patch(config.templates, config.what_dim)))
        else:
            self.memory = TemplateMemory(config.templates, config.shape_dim, bool(config.textured))
            self.background = Background(_BACKGROUND_DIM) if config.background else None
            self.spacing = Spacing()
            parent: int | Components = config.what_dim
            for name, dim, cells in _cells(config):
                appearance = Primitive(self.memory) if dim == -1 else Composite(config)
                levels.append(Level(name, dim, cells, parent, appearance))
                if isinstance(appearance, Composite):
                    parent = appearance.components
        self.levels = cast(Sequence[Level], nn.ModuleList(levels))

    def forward(
        self,
        x: Images | None = None,
        *,
        batch_size: int | None = None,
        pixel_mask: Tensor | None = None,
        shape: Shape | None = None,
    ) -> Scene:
        """Score images, or generate some.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Without `x`, how many images to generate.
            pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.
            shape: The height and width that a tiled model generates; by default, those of its training images.

        Returns:
            The nodes of each level, and their rendering [n, 3, H, W] without pixel noise.
        """
        size, depth = self.config.image_size, len(self.config.levels)
        if torch.jit.is_tracing():
            raise InputError(UNTRACEABLE)
        x, count, visible = self.scored_images(x, batch_size, pixel_mask)
        shape = None if shape is None else _checked_shape(shape)
        if self.config.tiled:
            return self._on_scenery(x, count, shape or self.config.usual_shape if x is None else _shape(x))
        if shape not in (None, (size, size)):
            raise InputError(f"this model draws images of {size} x {size}; only a tiled one takes another shape")

        def plated(images: Any) -> Any:
            return None if images is None else images.unflatten(-4, (-1, *[1] * depth))

        with self.images_plate(count):
            nodes, behind = self.sample_tree(), None
            if self.background is not None:
                behind = self.background(pyro.sample("background_what", self.background_prior()), size)
                behind = behind.flatten(-4 - depth, -4)
            image = render(list(nodes.values()), self.memory, size, behind)
            if x is not None:
                image = self.tracking(image, lambda: self._count_usage(nodes))
            image = self.sample_image(plated(image), plated(x), plated(visible)).flatten(-4 - depth, -4)
            if depth > 1:
                parts = flat_parts(nodes)
                pyro.factor("overlap", -self.spacing.charge(parts.frame, parts.pres)[(..., *[None] * depth)])
            if self.ratio_noise and depth > 1:
                pyro.factor("box_noise", -box_noise_cost(nodes, self.ratio_noise, self.config))
        return Scene(nodes, image, behind)

    def _on_scenery(self, x: Tensor | None, count: int, own_shape: Shape) -> Scene:
        """The tiled model of whole images, which it scores at its own scale."""
        shape = self.seen_as(own_shape)
        with self.images_plate(count):
            nodes = self.sample_tree(shape)
            background, unit = self.sample_background(shape)
            drawn = self._contrast(nodes, shape)
            likelihood = OnBackground(self.sample_likelihood(drawn), background, unit)
            pyro.sample("image", likelihood, obs=None if x is None else self.observed(x)[:, None])
        image = likelihood.image(noiseless(likelihood.contrast, drawn))
        return Scene(nodes, *(resample(each.squeeze(-4), own_shape) for each in (image, background)))

    def given_background(self, contrast: Tensor) -> dict[str, Nodes]:
        """The tiled model of images' contrast [n, 3, H, W] with known backgrounds. Any crop is such an image too."""
        with self.images_plate(len(contrast)):
            nodes = self.sample_tree(_shape(contrast))
            likelihood = self.sample_likelihood(self._contrast(nodes, _shape(contrast)))
            pyro.sample("contrast", likelihood, obs=contrast[:, None])
        return nodes

    def _contrast(self, tree: dict[str, Nodes], shape: Shape) -> Tensor:
        return self.patches.render(tree["part"], shape).unsqueeze(-4)

    def sample_background(self, shape: Shape) -> tuple[Tensor, Tensor]:
        """A tiled model's background, and the unit in which contrast with it is measured."""
        scenery = self.scenery
        addr = switch = torch.ones_like(scenery.scene_logits)
        if scenery.has_scenes:
            addr = pyro.sample("background_addr", self.address(scenery.scene_logits))
            switch = pyro.sample("background_switch", self.presence(scenery.switch_logits(addr, shape)).to_event(2))
        what = pyro.sample("background_what", self.background_prior())
        contrast = pyro.sample("background_contrast", self.standard_normal(1))
        return scenery(addr, switch, what, shape), scenery.unit(contrast)

    def sample_tree(self, shape: Shape | None = None) -> dict[str, Nodes]:
        """Draw the latents from the top down. Call it inside `images_plate`, with the `shape` that any tiles cover."""
        what = pyro.sample("scene_what", self.scene_prior())
        frame = what.new_zeros(4)
        tree = {}
        with ExitStack() as subtree:  # each level's plate and presence stay open for the levels below it
            for level in self.levels:
                child, cells = level.prior(what), level.cells_over(shape)
                subtree.enter_context(level.plate(shape))
                pres = pyro.sample(f"{level.name}_pres", self.presence(logits_of(self.pres_prior(level, child))))
                subtree.enter_context(self.only_if(pres))
                pose = pyro.sample(f"{level.name}_pose", self.pose_prior(level, child))
                frame = compose(frame, cells.frame(pose))
                addr, box = None, cells.box(pose) if isinstance(cells, Tiles) else None
                if not isinstance(level.appearance, Composite):
                    addr = pyro.sample(f"{level.name}_addr", self.address(logits_of(self.addr_prior(level, child))))
                what = pyro.sample(f"{level.name}_what", self.what_prior(level, child, addr))
                if isinstance(level.appearance, Composite):
                    box = level.appearance.box(pyro.sample(f"{level.name}_ratio", self.ratio_prior(level, what)))
                nodes = Nodes(pres, frame, pose[..., 4], what, box, addr)
                own = {name: pyro.sample(name, prior) for name, prior in self.node_latents(level, nodes).items()}
                tree[level.name] = nodes = self.vary(level, nodes, **own) if own else nodes
                frame, what = nodes.frame, nodes.what
        return tree

    def pres_prior(self, level: Level, child: ChildPrior) -> dist.Bernoulli:
        """p(pres | what_u). `child` is what the level's network makes of `child.parent_what`."""
        return self.presence(child.pres_logit)

    def pose_prior(self, level: Level, child: ChildPrior) -> dist.TorchDistribution:
        """p(pose | what_u), over five unconstrained numbers."""
        return child.pose

    def addr_prior(self, level: Level, child: ChildPrior) -> dist.OneHotCategorical:
        """p(addr | what_u), over a leaf's templates."""
        assert not isinstance(level.appearance, Composite)
        return self.address(level.appearance.addr_logits(child))

    def what_prior(self, level: Level, child: ChildPrior, addr: Tensor | None) -> dist.TorchDistribution:
        """p(what | M[addr]) for a leaf, and p(what | what_u) for an inner node, whose `addr` is None."""
        return level.appearance.what_prior(child.kind_logits if addr is None else addr)

    def ratio_prior(self, level: Level, what: Tensor) -> dist.TorchDistribution:
        """p(ratio | what), over the log sides of an inner node's box."""
        return cast(Composite, level.appearance).ratio_prior(what)

    def likelihood(self, image: Tensor) -> dist.TorchDistribution:
        """As `Model.likelihood`. A tiled model renders and scores contrast, and by default its noise is correlated."""
        config = self.config
        if not config.tiled:
            return super().likelihood(image)
        if config.likelihood == "gaussian":
            return CorrelatedNormal(image, config.contrast_sigma)
        return CorrelatedHeavyTails(image, config.contrast_sigma, config.likelihood)

    def node_latents(self, level: Level, nodes: Nodes) -> dict[str, dist.TorchDistribution]:
        """The priors of a subclass's own latents for each of a level's `nodes`, by the names of their sites."""
        return {}

    def vary(self, level: Level, nodes: Nodes, **latents: Tensor) -> Nodes:
        """The `nodes`, as their `node_latents` change them. The result is what is rendered and parsed."""
        raise InputError(f"{type(self).__name__} adds {', '.join(latents)} to its nodes, so it must define vary")

    @property
    def images_dim(self) -> int:
        return -1 - len(self.config.levels)

    def seen_as(self, shape: Shape) -> Shape:
        """The shape to which a tiled model resamples an image, so that its objects have the size that it knows."""
        return model_shape(shape, self.config.object_size)

    def observed(self, x: Tensor) -> Tensor:
        """Images [n, 3, H, W] as a tiled model scores them: at its own scale, and if it knows only grey, untinted."""
        x = resample(x, self.seen_as(_shape(x)))
        return without_tint(x) if self.scenery.is_grey else x

    def scene_prior(self) -> dist.Independent:
        """p(scene_what) = N(0, I)."""
        return self.standard_normal(self.config.what_dim)

    def background_prior(self) -> dist.Independent:
        """p(background_what) = N(0, I), over the coefficients of a smooth background."""
        return self.standard_normal(self.scenery.dim if self.config.tiled else _BACKGROUND_DIM)

    def standard_normal(self, dim: int) -> dist.Independent:
        return dist.Normal(next(self.parameters()).new_zeros(dim), 1.0).to_event(1)

    def presence(self, logits: Tensor) -> dist.Bernoulli:
        if self.mode not in get_args(Mode):
            raise InputError(f"mode must be one of {', '.join(get_args(Mode))}, not {self.mode!r}")
        if self.mode == "discrete":
            return dist.Bernoulli(logits=logits)
        return Presence(logits, self.temperature, hard=self.mode == "hard")

    def address(self, logits: Tensor) -> dist.OneHotCategorical:
        if self.mode == "discrete":
            return dist.OneHotCategorical(logits=logits)
        return Address(logits, self.temperature, hard=self.mode == "hard")

    def only_if(self, pres: Tensor) -> AbstractContextManager[Any]:
        """Leave an absent node's subtree out of the density.

        This is exact because such latents change no pixel. MCMC needs them kept in: with a flat density they
        would drift without limit.
        """
        return nullcontext() if self.mode == "discrete" else weight(pres)

    def exact_samples(self) -> AbstractContextManager[None]:
        return self.using("hard" if self.mode == "relaxed" else self.mode)

    def configure(self, training: TrainingConfig) -> None:
        self.temperature = cast(RICHTraining, training).temperature

    def settle(self, config: RICHConfig) -> None:
        before, self.config, like = self.config, config, next(self.parameters())
        if config == before:
            return
        if config.tiled:
            self.scenery = self._blank_scenery().to(like)
            return
        if config.textured and self.memory.textures is None:
            self.memory.add_textures()
        if config.background and self.background is None:
            self.background = Background(_BACKGROUND_DIM).to(like)
        for level, (_, _, cells) in zip(self.levels, _cells(config), strict=True):
            level.cells = cells.to(like)

    def _blank_scenery(self) -> Scenery:
        config = self.config
        kept = memory_shape(config.usual_shape, self.seen_as(config.usual_shape))
        return Scenery(config.scenes or 0, kept, config.polarity or "either", config.contrast or 0.5)

    @contextmanager
    def using(self, mode: Mode, ratio_noise: float = 0.0) -> Iterator[None]:
        """Switch the model and its guide to `mode` for the length of a `with` block.

        Args:
            mode: "hard", "relaxed" or "discrete", as for the attribute.
            ratio_noise: Likewise.
        """
        before = self.mode, self.ratio_noise
        self.mode, self.ratio_noise = mode, ratio_noise
        try:
            yield
        finally:
            self.mode, self.ratio_noise = before

    @torch.no_grad()
    def _count_usage(self, tree: dict[str, Nodes]) -> None:
        self.spacing.count((parts := flat_parts(tree)).frame, parts.pres > 0.5)
        for level, (_, nodes, alive) in zip(self.levels, walk(tree), strict=True):
            if isinstance(level.appearance, Composite):
                level.appearance.count(nodes.what[alive > 0.5])
            elif nodes.addr is not None:
                self.memory.count((nodes.addr * alive[..., None]).flatten(0, -2).sum(0))


def _cells(config: RICHConfig) -> Iterator[tuple[str, int, Cells]]:
    """Each level's name, plate dimension and cells, from the top."""
    parent_size = 1.0
    for dim, (name, level) in enumerate(config.levels.items(), start=-len(config.levels)):
        yield name, dim, Cells(level.grid, level.overlap, level.size / parent_size, dim, level.slots)
        parent_size = level.size


def _checked_shape(shape: Any) -> Shape:
    if not isinstance(shape, Sequence) or len(shape) != 2:
        raise InputError(f"shape must be a height and a width, not {shape!r}")
    return whole_number(shape[0], "the height"), whole_number(shape[1], "the width")


def _shape(images: Tensor) -> Shape:
    return images.shape[-2], images.shape[-1]
