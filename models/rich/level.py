"""One level of RICH's tree: its cells, and the priors of the nodes in them."""

from dataclasses import replace
from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from probvc.config import RICHConfig
from probvc.distributions import GaussianMixture
from probvc.nn.codebook import Components
from probvc.nn.networks import mlp
from probvc.nn.rich.cells import Cells
from probvc.nn.rich.layouts import Layouts
from probvc.nn.rich.nodes import Nodes
from probvc.nn.rich.slots import Slots
from probvc.nn.rich.templates import TemplateMemory
from probvc.nn.rich.tiles import Shape, Tiles


class ChildPrior(NamedTuple):
    """What a parent's appearance says about the child in each of its cells."""

    pres_logit: Tensor
    pose: dist.TorchDistribution
    kind_logits: Tensor
    """Over the templates for a part, and over the mixture's components for an object."""
    parent_what: Tensor


class Level(nn.Module):
    """One level of the tree: a plate of cells under each parent, and the prior for the child in each.

    Cells that tile the image share one prior, so that no weight depends on how many there are.
    """

    pose_spread: Tensor

    def __init__(
        self, name: str, dim: int, cells: Cells | Tiles | Slots, parent: int | Components, appearance: "Appearance"
    ) -> None:
        """`parent` is the length of its z_what, for a network to read; or its types, which have a layout each."""
        super().__init__()
        self.name, self.dim, self.appearance, self.cells = name, dim, appearance, cells
        self.priors = cells.priors if isinstance(cells, Slots) else len(cells)
        # Tiles keep a broad prior over poses. A learned one narrows onto the usual object, and large ones then split.
        self.sizes = [1, 0 if isinstance(cells, Tiles) else 2 * 5, appearance.kinds]
        # The initial deviation of each number of a pose, and the unit in which the net moves their means.
        spread = [0.4, 0.4, 0.2, 1.5, 2.0] if isinstance(cells, Cells) else [0.6, 0.6, 0.3, 0.15, 1.0]
        self.register_buffer("pose_spread", torch.tensor(spread), persistent=False)
        self.net: nn.Module
        if isinstance(parent, Components):
            self.net = Layouts(parent, self.fixed_cells, self.pose_spread, appearance.kinds)
        else:
            self.net = mlp(parent, 128, self.priors * sum(self.sizes))

    @property
    def fixed_cells(self) -> Cells:
        """The cells of a level that is not tiled, whose number does not depend on the image."""
        assert isinstance(self.cells, Cells)
        return self.cells

    def cells_over(self, shape: Shape | None) -> Cells | Tiles | Slots:
        """This level's cells in an image of `shape`, which matters only to tiles."""
        return replace(self.cells, shape=shape) if shape and isinstance(self.cells, Tiles) else self.cells

    def plate(self, shape: Shape | None = None) -> pyro.plate:
        return pyro.plate(f"{self.name}s", len(self.cells_over(shape)), dim=self.dim)

    def prior(self, parent_what: Tensor) -> ChildPrior:
        out = self.net(parent_what).unflatten(-1, (self.priors, -1))
        out = out.transpose(-2, self.dim - 2).squeeze(-2)  # the cells move to this level's plate dimension
        pres, pose, kinds = out.split(self.sizes, -1)
        # Presence starts sparse, and is never so sure that the image could not overrule it.
        pres_logit = 10 * torch.tanh((3 * pres[..., 0] - 2) / 10)
        pose_prior = _gaussian(pad(pose, (0, 2 * 5 - pose.shape[-1])), self.pose_spread)
        return ChildPrior(pres_logit, pose_prior, 3 * kinds, parent_what)


class Composite(nn.Module):
    """The appearance of an inner node: `what` sums up its children, and `ratio` sizes its box (Eq. 8)."""

    def __init__(self, config: RICHConfig) -> None:
        super().__init__()
        self.kinds = config.components
        # A mixture, since objects come in types: one Gaussian has to put mass on the layouts between them.
        self.components = Components(config.components, config.what_dim)
        self.components.loc.data *= 2  # each has a layout of its own, so they start apart
        self.components.log_scale.data -= 2
        self.ratio_net = mlp(config.what_dim, 32, 2 * 2)

    def what_prior(self, kind_logits: Tensor) -> GaussianMixture:
        components = self.components
        # The parent can only tilt the weights, or the first component to fit would starve the rest.
        return GaussianMixture(components.log_usage() + (kind_logits / 3).tanh(), components.loc, components.scale())

    def count(self, what: Tensor) -> None:
        """Follow each component's share of the nodes `what`."""
        self.components.count(self.what_prior(what.new_zeros(self.kinds)).log_joint(what).softmax(-1).sum(0))

    def follow(self, nodes: Nodes, alive: Tensor) -> None:
        """Update the running averages with the nodes of a training step."""
        self.count(nodes.what[alive > 0.5])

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
        self.kinds, embedding_dim = memory.embeddings.shape
        self.what_net = mlp(embedding_dim, 32, 2 * 3)

    @property
    def memory(self) -> TemplateMemory:
        return self._memory[0]

    def addr_logits(self, prior: ChildPrior) -> Tensor:
        return prior.kind_logits + self.memory.log_usage()

    def follow(self, nodes: Nodes, alive: Tensor) -> None:
        assert nodes.addr is not None
        self.memory.count((nodes.addr * alive[..., None]).flatten(0, -2).sum(0))

    def what_prior(self, addr: Tensor) -> dist.Independent:
        # z_shape is always N(0, I), so that the undeformed template is the mean of its parts.
        out = self.what_net(addr @ self.memory.embeddings).unflatten(-1, (2, 3))
        return _gaussian(pad(out, (0, self.memory.shape_dim)).flatten(-2), 1.0)


class Patch(nn.Module):
    """The appearance of a real object: `addr` points into the memory, and `what` adds colour, outline and texture."""

    def __init__(self, templates: int, what_dim: int) -> None:
        super().__init__()
        self.kinds, self.what_dim = templates, what_dim
        self.colors = nn.Parameter(torch.zeros(templates, 2, 3))  # the mean and log deviation of each one's z_color

    def addr_logits(self, prior: ChildPrior) -> Tensor:
        return prior.kind_logits

    def follow(self, nodes: Nodes, alive: Tensor) -> None:
        """It keeps no running average."""

    def what_prior(self, addr: Tensor) -> dist.Independent:
        return _gaussian(pad(torch.tensordot(addr, self.colors, 1), (0, self.what_dim)).flatten(-2), 1.0)


Appearance = Composite | Primitive | Patch


def _gaussian(out: Tensor, spread: Tensor | float) -> dist.Independent:
    """A diagonal Gaussian from a network's output, which is N(0, spread²) where that output is zero."""
    loc, log_scale = out.chunk(2, -1)
    return dist.Normal(spread * loc, spread * (0.01 + (2 * log_scale).clamp(max=2).exp())).to_event(1)
