"""RICH's generative model: a scene is a tree of objects and parts, and the image is its rendering."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any, Literal, cast, get_args

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from probvc.config import RICHConfig, RICHTraining, TrainingConfig
from probvc.distributions import Address, Presence, logits_of, weight
from probvc.errors import InputError, whole_number
from probvc.models.images import Images, visible_pixels
from probvc.models.program import Model, given_or_default
from probvc.models.rich.canvas import Canvas, Observed, Square, Tiled
from probvc.models.rich.figures import Figures
from probvc.models.rich.level import ChildPrior, Composite, Level
from probvc.models.rich.nested import ThingsAsParts, ThingsWithParts
from probvc.models.rich.scene import Scene, walk
from probvc.nn.rich.background import Background
from probvc.nn.rich.backgrounds import Backdrop, Backgrounds
from probvc.nn.rich.figures import FigureNet
from probvc.nn.rich.frames import compose
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.patches import PatchMemory
from probvc.nn.rich.spacing import Spacing
from probvc.nn.rich.templates import TemplateMemory
from probvc.nn.rich.tiles import Shape, resample

Mode = Literal["hard", "relaxed", "discrete"]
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
        background ~ p(background)             black, a smooth field, or a real image's backgrounds
        image      ~ N(render(tree), Σ)        times exp(-overlap(tree)), if the config charges for that

    Each line is a method that a subclass may override: `scene_prior`, `pres_prior`, `pose_prior`, `what_prior`,
    `ratio_prior`, `addr_prior` and `likelihood`. `image_latents` and `node_latents` add lines.

    The config chooses its `canvas` once: the paper's `Square`; `Tiled`, whose cells cover an image of any shape; or
    among clutter `Figures`, which observes the image through a frozen tokenizer, and has two levels with `things`.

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
    # The canvas supplies these: the first three for a square, and the others for tiles.
    memory: TemplateMemory
    background: Background | None
    spacing: Spacing
    patches: PatchMemory
    part_patches: PatchMemory
    backgrounds: Backgrounds
    tokenizer: FigureNet

    def __init__(self, config: RICHConfig | None = None) -> None:
        super().__init__()
        self.config = config = given_or_default(config, RICHConfig)
        self.mode: Mode = "hard"
        self.temperature = 0.5
        self.ratio_noise = 0.0
        self.known_background: Backdrop | None = None
        self._seen: tuple[Tensor, Callable[[], Observed]] | None = None
        self.background = None
        self.canvas = _canvas(config)
        self.levels = cast(Sequence[Level], nn.ModuleList(self.canvas.build(self)))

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
        if torch.jit.is_tracing():
            raise InputError(UNTRACEABLE)
        x, count, visible = self.scored_images(x, batch_size, pixel_mask)
        own_shape = _shape_of(x, self.config.usual_shape if shape is None else shape)
        shape, seen = self.seen_as(own_shape), None if x is None else self.observed(x, visible)
        x, visible = (self.plated(each) for each in seen or (None, None))

        with self.images_plate(count):
            tree = self.sample_tree(shape)
            for name, nats in self.charges(tree, shape).items():
                pyro.factor(name, -nats)
            behind = self.known_background or self.canvas.sample_background(self, shape)
            drawn = self.canvas.render(self, tree, behind, shape)
            if x is not None:
                drawn = self.tracking(drawn, lambda: self._count_usage(tree))
            likelihood = self.sample_likelihood(drawn)
            pyro.sample("image", self.canvas.over_pixels(likelihood, behind, visible), obs=x)

        def shown(images: Tensor) -> Tensor:
            return resample(images.flatten(self.images_dim - 3, -4), own_shape)

        def picture() -> Tensor:
            return shown(self.canvas.picture(likelihood, drawn, behind))

        return Scene(tree, picture, behind and shown(behind.image))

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
                addr, box = None, cells.box(pose)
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
        return self.canvas.noise(self.config, image)

    def charges(self, tree: dict[str, Nodes], shape: Shape) -> dict[str, Tensor]:
        """The nats that each image's tree pays beyond its priors, by the names of their factors.

        None is negative, so the model's total mass stays under 1, and the bounds on its likelihood hold.
        """
        return self.canvas.charges(self, tree, shape)

    def node_latents(self, level: Level, nodes: Nodes) -> dict[str, dist.TorchDistribution]:
        """The priors of a subclass's own latents for each of a level's `nodes`, by the names of their sites."""
        return {}

    def vary(self, level: Level, nodes: Nodes, **latents: Tensor) -> Nodes:
        """The `nodes`, as their `node_latents` change them. The result is what is rendered and parsed."""
        raise InputError(f"{type(self).__name__} adds {', '.join(latents)} to its nodes, so it must define vary")

    @property
    def images_dim(self) -> int:
        return -1 - len(self.config.levels)

    def plated(self, images: Any) -> Any:
        """Any images [..., n, channels, H, W], with a dimension of 1 for each level's plate."""
        return None if images is None else images.unflatten(-4, (-1, *[1] * len(self.levels)))

    def scored_images(
        self, x: Images | None, batch_size: int | None, pixel_mask: Tensor | None = None
    ) -> tuple[Tensor | None, int, Tensor | None]:
        if self.config.figure and self.known_background and isinstance(x, Tensor):  # a figure's planes are no image
            return x, len(x), visible_pixels(pixel_mask, x)
        return super().scored_images(x, batch_size, pixel_mask)

    def seen_as(self, shape: Shape) -> Shape:
        """The shape at which an image of `shape` is scored."""
        return shape if self.known_background else self.canvas.seen_as(self.config, shape)

    def observed(self, x: Tensor, visible: Tensor | None = None) -> Observed:
        """Images [n, 3, H, W], and any mask of their visible pixels, as they are scored."""
        if self.known_background:
            return Observed(x, visible)
        if self._seen is None or self._seen[0] is not x or visible is not None:
            return self.canvas.observed(self, x, visible)
        return self._seen[1]()

    @contextmanager
    def observing(self, x: Tensor) -> Iterator[None]:
        """Within a `with` block, these very images are `observed` only once. That may take a network."""
        before, self._seen = self._seen, (x, cache(lambda: self.canvas.observed(self, x, None)))
        try:
            yield
        finally:
            self._seen = before

    @contextmanager
    def given(self, background: Backdrop | None) -> Iterator[None]:
        """Within a `with` block, the model and its guide take images that are `observed` already, on this background.

        It is then no latent. Any crop of an image, with the same crop of its background, is such an image.
        """
        before, self.known_background = self.known_background, background
        try:
            yield
        finally:
            self.known_background = before

    def scene_prior(self) -> dist.Independent:
        """p(scene_what) = N(0, I)."""
        return self.standard_normal(self.config.what_dim)

    def background_prior(self) -> dist.Independent:
        """p(background_what) = N(0, I), over the coefficients of a smooth background."""
        return self.standard_normal(self.canvas.background_dim)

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

    def reconfigure(self, config: RICHConfig) -> None:
        before, self.config = self.config, config
        if config != before:
            self.canvas.rebuild(self)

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
        for level, (_, nodes, alive) in zip(self.levels, walk(tree), strict=True):
            level.appearance.follow(nodes, alive)
        self.canvas.follow(self, tree)


def _canvas(config: RICHConfig) -> Canvas:
    if config.things:
        return ThingsAsParts() if config.things == "parts" else ThingsWithParts()
    return Figures() if config.figure else Tiled() if config.tiled else Square()


def _shape_of(x: Tensor | None, otherwise: Any) -> Shape:
    if not isinstance(otherwise, Sequence) or len(otherwise) != 2:
        raise InputError(f"shape must be a height and a width, not {otherwise!r}")
    height, width = whole_number(otherwise[0], "the height"), whole_number(otherwise[1], "the width")
    return (height, width) if x is None else (x.shape[-2], x.shape[-1])
