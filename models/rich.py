"""RICH's generative model: a scene is a tree of objects and parts, and the image is its rendering."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Literal, NamedTuple, cast, get_args

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import LevelConfig, RICHConfig
from probvc.distributions import Address, GaussianMixture, ImageNormal, Presence, weight
from probvc.errors import InputError
from probvc.models.images import Images
from probvc.models.program import Program, scored_images
from probvc.nn.background import Background
from probvc.nn.cells import Cells
from probvc.nn.codebook import Components
from probvc.nn.frames import compose
from probvc.nn.networks import mlp
from probvc.nn.render import Nodes, box_masks, render
from probvc.nn.templates import TemplateMemory

Mode = Literal["hard", "relaxed", "discrete"]
_COVER_SIDE = 32
_BACKGROUND_DIM = 48
UNTRACEABLE = "RICH cannot be traced by the JIT, since its shapes depend on which nodes are present; use Trace_ELBO"


@dataclass(frozen=True)
class Scene:
    """A batch of scene graphs: the nodes of each level, by its name, and their rendering [..., n, 3, H, W]."""

    nodes: dict[str, Nodes]
    image: Tensor
    background: Tensor | None = None


def walk(tree: dict[str, Nodes]) -> Iterator[tuple[str, Nodes, Tensor]]:
    """Each level's name and nodes, from the top, and whether each node and all its ancestors are present."""
    return zip(tree, tree.values(), accumulate((nodes.pres for nodes in tree.values()), torch.mul), strict=True)


def objects_and_parts(tree: dict[str, Nodes]) -> tuple[Nodes, Nodes]:
    """A tree of any depth as two levels. Groups are dissolved, and a part with no object stands in for one."""
    *above, parts = tree.values()
    if not above:
        parts = _remap(parts, lambda field, events: field.unsqueeze(-1 - events))
        return parts, replace(parts, pres=torch.ones_like(parts.pres))
    objects = replace(above[-1], pres=math.prod((level.pres for level in above[:-1]), start=above[-1].pres))
    objects, parts = (_remap(each, lambda field, n: field.flatten(-len(tree) - n, -2 - n)) for each in (objects, parts))
    return objects, parts


def _remap(nodes: Nodes, change: Callable[[Tensor, int], Tensor]) -> Nodes:
    """Change each field, given how many of its dimensions follow the plates'."""
    fields = {name: field for name, field in vars(nodes).items() if field is not None}
    return Nodes(**{name: change(field, int(name not in ("pres", "depth"))) for name, field in fields.items()})


class RICHModel(Program):
    """p(x, z), Eq. 1 of the paper. For each node v below the scene, with parent u:

        scene_what ~ N(0, I)
        pres_v     ~ p(pres | what_u)          and if it is 0, v and its subtree are left out
        pose_v     ~ p(pose | what_u)          position, scale, angle and depth, relative to u
        what_v     ~ p(what | what_u)          an object (Eq. 8) ...
        ratio_v    ~ p(ratio | what_v)         ... and its bounding box
        addr_v     ~ p(addr | what_u)          or a part (Eq. 6): its template ...
        what_v     ~ p(what | M[addr_v])       ... and its colour and shape
        image      ~ N(render(tree), σ² I)

    With `config.background` the tree is drawn on a smooth field, made from background_what ~ N(0, I).

    Attributes:
        mode: How the discrete latents are drawn, here and in the guide. `"hard"`: exact samples with
            straight-through gradients. `"relaxed"`: soft samples, for training; the loss is then not a bound.
            `"discrete"`: plain Bernoulli and categorical sites with nothing masked, for MCMC, autoguides and
            score-function estimators.
        temperature: Of the relaxed samples, and of the hard ones' gradients.
        ratio_noise: The deviation of the noise inside each box. Training alone sets it.
    """

    def __init__(self, config: RICHConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or RICHConfig()
        self.mode: Mode = "hard"
        self.temperature = 0.5
        self.ratio_noise = 0.0
        self.memory = TemplateMemory(config.templates, config.shape_dim, bool(config.textured))
        self.background = Background(_BACKGROUND_DIM) if config.background else None
        levels, parent_size = [], 1.0
        for dim, (name, level) in enumerate(config.levels.items(), start=-len(config.levels)):
            appearance = Primitive(self.memory) if dim == -1 else Composite(config)
            levels.append(Level(name, dim, level, parent_size, config.what_dim, appearance))
            parent_size = level.size
        self.levels = cast(Sequence[Level], nn.ModuleList(levels))

    def forward(
        self, x: Images | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> Scene:
        """Score the images `x` [n, 3, H, W], at the pixels where `pixel_mask` is true, or generate `batch_size`."""
        size, depth = self.config.image_size, len(self.config.levels)
        if torch.jit.is_tracing():
            raise InputError(UNTRACEABLE)
        x, count, visible = scored_images(self, x, batch_size, pixel_mask)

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
            pyro.sample("image", ImageNormal(plated(image), self.config.sigma, plated(visible)), obs=plated(x))
            if self.ratio_noise and depth > 1:
                pyro.factor("box_noise", -self._box_noise_cost(nodes))
        return Scene(nodes, image, behind)

    def sample_tree(self) -> dict[str, Nodes]:
        """Draw the latents from the top down. Call it inside `images_plate`."""
        what = pyro.sample("scene_what", self.scene_prior())
        frame = what.new_zeros(4)
        tree = {}
        with ExitStack() as subtree:  # each level's plate and presence stay open for the levels below it
            for level in self.levels:
                prior = level.prior(what)
                subtree.enter_context(level.plate())
                pres = pyro.sample(f"{level.name}_pres", self.presence(prior.pres_logit))
                subtree.enter_context(self.only_if(pres))
                pose = pyro.sample(f"{level.name}_pose", prior.pose)
                frame = compose(frame, level.cells.frame(pose))
                addr = box = None
                if isinstance(level.appearance, Primitive):
                    addr = pyro.sample(f"{level.name}_addr", self.address(level.appearance.addr_logits(prior)))
                    what = pyro.sample(f"{level.name}_what", level.appearance.what_prior(addr))
                else:
                    what = pyro.sample(f"{level.name}_what", level.appearance.what_prior(prior.kind_logits))
                    box = level.appearance.box(pyro.sample(f"{level.name}_ratio", level.appearance.ratio_prior(what)))
                tree[level.name] = Nodes(pres, frame, pose[..., 4], what, box, addr)
        return tree

    def images_plate(self, count: int) -> pyro.plate:
        return pyro.plate("images", count, dim=-1 - len(self.config.levels))

    def scene_prior(self) -> dist.Independent:
        return dist.Normal(next(self.parameters()).new_zeros(self.config.what_dim), 1.0).to_event(1)

    def background_prior(self) -> dist.Independent:
        return dist.Normal(next(self.parameters()).new_zeros(_BACKGROUND_DIM), 1.0).to_event(1)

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

    @contextmanager
    def using(self, mode: Mode, ratio_noise: float = 0.0) -> Iterator[None]:
        """Switch the model and its guide to `mode` for the length of a `with` block."""
        before = self.mode, self.ratio_noise
        self.mode, self.ratio_noise = mode, ratio_noise
        try:
            yield
        finally:
            self.mode, self.ratio_noise = before

    @torch.no_grad()
    def _count_usage(self, tree: dict[str, Nodes]) -> None:
        for level, (_, nodes, alive) in zip(self.levels, walk(tree), strict=True):
            if isinstance(level.appearance, Composite):
                level.appearance.count(nodes.what[alive > 0.5])
            elif nodes.addr is not None:
                self.memory.count((nodes.addr * alive[..., None]).flatten(0, -2).sum(0))

    def _box_noise_cost(self, tree: dict[str, Nodes]) -> Tensor:
        """The nats that noise inside the boxes costs an image on average, so smaller boxes pay less.

        The paper draws the noise. Its expectation has the same gradient without the variance, and needs no pixels.
        """
        cover, size = torch.zeros(()), self.config.image_size
        for _, nodes, alive in list(walk(tree))[:-1]:
            boxes = box_masks(nodes, _COVER_SIDE) * alive.detach()[..., None, None]
            cover = cover + boxes.sum(tuple(range(-2 - len(tree), -2)), keepdim=True).square().mean((-1, -2))
        return 0.5 * (self.ratio_noise / self.config.sigma) ** 2 * 3 * size**2 * cover


class ChildPrior(NamedTuple):
    """What a parent's appearance says about the child in each of its cells."""

    pres_logit: Tensor
    pose: dist.Independent
    kind_logits: Tensor
    """Over the templates for a part, and over the mixture's components for an object."""


class Level(nn.Module):
    """One level of the tree: a plate of cells under each parent, and the prior for the child in each."""

    pose_spread: Tensor

    def __init__(
        self,
        name: str,
        dim: int,
        config: LevelConfig,
        parent_size: float,
        parent_dim: int,
        appearance: "Composite | Primitive",
    ) -> None:
        super().__init__()
        self.name, self.dim, self.appearance = name, dim, appearance
        self.cells = Cells(config.grid, config.overlap, config.size / parent_size, dim, config.slots)
        self.net = mlp(parent_dim, 128, len(self.cells) * (1 + 2 * 5 + appearance.kinds))
        # The initial deviation of x, y, log scale, angle and depth, and the unit in which the net moves their means.
        self.register_buffer("pose_spread", torch.tensor([0.4, 0.4, 0.2, 1.5, 2.0]), persistent=False)

    def plate(self) -> pyro.plate:
        return pyro.plate(f"{self.name}s", len(self.cells), dim=self.dim)

    def prior(self, parent_what: Tensor) -> ChildPrior:
        out = self.net(parent_what).unflatten(-1, (len(self.cells), -1))
        out = out.transpose(-2, self.dim - 2).squeeze(-2)  # the cells move to this level's plate dimension
        pres, pose, kinds = out[..., 0], out[..., 1:11], out[..., 11:]
        # Presence starts sparse, and is never so sure that the image could not overrule it.
        pres_logit = 10 * torch.tanh((3 * pres - 2) / 10)
        return ChildPrior(pres_logit, _gaussian(pose, self.pose_spread), 3 * kinds)


class Composite(nn.Module):
    """The appearance of an inner node: `what` sums up its children, and `ratio` sizes its box (Eq. 8)."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.kinds = config.components
        # A mixture, since objects come in types: one Gaussian has to put mass on the layouts between them.
        self.components = Components(config.components, config.what_dim)
        self.ratio_net = mlp(config.what_dim, 32, 2 * 2)

    def what_prior(self, kind_logits: Tensor) -> GaussianMixture:
        components = self.components
        # The parent can only tilt the weights, or the first component to fit would starve the rest.
        return GaussianMixture(components.log_usage() + (kind_logits / 3).tanh(), components.loc, components.scale())

    def count(self, what: Tensor) -> None:
        """Follow each component's share of the nodes `what`."""
        self.components.count(self.what_prior(what.new_zeros(self.kinds)).log_joint(what).softmax(-1).sum(0))

    def ratio_prior(self, what: Tensor) -> dist.Independent:
        return _gaussian(self.ratio_net(what), 0.5)

    @staticmethod
    def box(ratio: Tensor) -> Tensor:
        """`ratio` is the log of the box's width and height, as shares of the node's square."""
        return ratio.clamp(max=4).exp()


class Primitive(nn.Module):
    """The appearance of a leaf: `addr` points into the memory, and `what` colours and deforms the template (Eq. 6)."""

    def __init__(self, memory: TemplateMemory) -> None:
        super().__init__()
        # In a tuple, since the model owns it: Pyro's store would hold a submodule's weights under a second name.
        self._memory = (memory,)
        self.register_load_state_dict_pre_hook(_drop_copy_of_memory)
        self.kinds, embedding_dim = memory.embeddings.shape
        self.what_net = mlp(embedding_dim, 32, 2 * 3)

    @property
    def memory(self) -> TemplateMemory:
        return self._memory[0]

    def addr_logits(self, prior: ChildPrior) -> Tensor:
        return prior.kind_logits + self.memory.log_usage()

    def what_prior(self, addr: Tensor) -> dist.Independent:
        # z_shape is always N(0, I), so that the undeformed template is the mean of its parts.
        out = self.what_net(addr @ self.memory.embeddings).unflatten(-1, (2, 3))
        return _gaussian(pad(out, (0, self.memory.shape_dim)).flatten(-2), 1.0)


def _drop_copy_of_memory(module: nn.Module, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Weights of format 1 hold the memory twice."""
    for name in [name for name in weights if name.startswith(f"{prefix}memory.")]:
        del weights[name]


def _gaussian(out: Tensor, spread: Tensor | float) -> dist.Independent:
    """A diagonal Gaussian from a network's output, which is N(0, spread²) where that output is zero."""
    loc, log_scale = out.chunk(2, -1)
    return dist.Normal(spread * loc, spread * (0.01 + (2 * log_scale).clamp(max=2).exp())).to_event(1)
