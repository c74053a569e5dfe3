"""RICH's guide: read the image once, then draw the tree from the top down, each latent from prior times evidence."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import pyro
import torch
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor, nn

from probvc import memory
from probvc.config import RICHConfig
from probvc.distributions import Either, Estimate, ladder, logits_of
from probvc.errors import InputError, need
from probvc.guides.base import Guide
from probvc.guides.rich.evidence import BackgroundEvidence, Encoder, Evidence, map_nested
from probvc.guides.rich.figures import FigureEncoder
from probvc.guides.rich.kinds import Kinds
from probvc.guides.rich.lesson import Lesson
from probvc.guides.rich.nested import PartsEncoder, WholesEncoder
from probvc.guides.rich.pixels import PixelEncoder
from probvc.guides.rich.siblings import Siblings
from probvc.guides.rich.tiled import TiledEncoder
from probvc.guides.rich.tree import TreeEncoder
from probvc.guides.rich.typical import TypicalFit
from probvc.models.images import Images, visible_pixels
from probvc.models.rich import Composite, RICHModel
from probvc.models.rich.canvas import Square, Tiled
from probvc.models.rich.figures import Figures
from probvc.models.rich.model import UNTRACEABLE
from probvc.models.rich.nested import ThingsAsParts, ThingsWithParts
from probvc.nn.rich.frames import compose
from probvc.nn.rich.nodes import Nodes

_CONTRAST_SCALE = 0.01
_BYTES = 150  # the least that reading takes, for each of the model's pixels
_ENCODERS: dict[type, Callable[[RICHConfig], Any]] = {
    Square: TreeEncoder,
    Tiled: PixelEncoder,
    Figures: FigureEncoder,
    ThingsWithParts: PartsEncoder,
    ThingsAsParts: WholesEncoder,
}


class RICHGuide(Guide):
    """q(z | x), Eq. 4 of the paper. For each node v below the scene, with parent u:

        scene_what ~ q(what | x)
        pres_v     ~ q(pres | what_u, x_u)
        pose_v     ~ q(pose | what_u, x_u)
        what_v     ~ q(what | what_u, x_v),    ratio_v ~ q(ratio | what_v, x_v)       for an object (Eq. 9)
        addr_v     ~ q(addr | what_u, M, x_v), what_v  ~ q(what | M[addr_v], x_v)     for a part (Eq. 7)

    As in a Ladder VAE, a deterministic pass (`read`) gathers what the image says, and each posterior weighs that
    against the model's own prior. The ELBO trains the encoder that makes the pass, which cuts each leaf's glimpse x_v
    at its sampled pose.

    Args:
        model: Its priors are the guide's too, and its weights are part of the guide's `state_dict`.
        encoder: Your own in place of probvc's: a module that is an `Encoder`, or for a tiled model a `TiledEncoder`.

    Attributes:
        encoder: The module that makes that pass.
    """

    model: RICHModel
    encoder: Encoder
    summaries = {"kinds": Kinds, "siblings": Siblings, "lesson": Lesson, "typical_fit": TypicalFit}
    kinds: Kinds | None = None
    siblings: Siblings | None = None
    typical_fit: TypicalFit | None = None

    def __init__(self, model: RICHModel, encoder: Encoder | None = None) -> None:
        need(model, RICHModel, "a RICHGuide needs a RICHModel")
        super().__init__(model)
        if encoder is None:
            encoder = _ENCODERS[type(model.canvas)](model.config)
        need(encoder, nn.Module, "an encoder must be a torch module")
        if isinstance(encoder, TiledEncoder) != model.config.tiled:
            raise InputError("a TiledEncoder goes with a tiled model, which RICHConfig(tiles=True) makes")
        if not all(hasattr(encoder, method) for method in ("locate", "glimpse")):
            raise InputError(f"an encoder needs the methods locate and glimpse, which {type(encoder).__name__} lacks")
        self.encoder = encoder

    @property
    def lesson(self) -> Lesson | None:
        """What `teach` learned from labels; None if the run has seen none. The encoder holds it, for its threshold."""
        return getattr(self.encoder, "lesson", None)

    @lesson.setter
    def lesson(self, lesson: Lesson | None) -> None:
        cast(Any, self.encoder).lesson = lesson

    def forward(
        self,
        x: Images | None = None,
        *,
        batch_size: int | None = None,
        pixel_mask: Tensor | None = None,
        observations: dict[str, Any] | None = None,
    ) -> dict[str, Nodes]:
        """Draw a tree for each image.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.
            pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.
            observations: In place of `x`: the sleep samples that `ReweightedWakeSleep` passes.

        Returns:
            The nodes of each level, by its name. Each field has the level's plate shape, such as [n, objects,
            parts].
        """
        if observations is None:
            return self.sample_tree(self.read(x, batch_size=batch_size, pixel_mask=pixel_mask))
        images = observations["image"]  # these may differ between particles, unlike real images
        plates = images.shape[: -3 - len(self.model.config.levels)]
        evidence = self._encode(images.flatten(0, -4), None)
        return self.sample_tree(map_nested(lambda each: each.unflatten(0, plates), evidence))

    def read(self, x: Images | None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None) -> Evidence:
        """The deterministic half: what the images say about every latent.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.
            pixel_mask: [H, W] or [n, H, W], true where a pixel is seen.

        Returns:
            Evidence in the shapes of the plates, from which `sample_tree` can draw any number of times.
        """
        if torch.jit.is_tracing():
            raise InputError(UNTRACEABLE)
        x = self.observed_images(x, batch_size, pixel_mask)
        height, width = self.model.seen_as((x.shape[2], x.shape[3]))
        memory.require(_BYTES * len(x) * height * width, f"images of {list(x.shape)}", x.device)
        return self._encode(*self.model.observed(x, visible_pixels(pixel_mask, x)))

    def _encode(self, x: Tensor, visible: Tensor | None) -> Evidence:
        evidence = self.encoder(x, visible, self.model)
        return evidence._replace(pixels=x) if evidence.pixels is None else evidence

    def sample_tree(self, evidence: Evidence) -> dict[str, Nodes]:
        """The random half, site for site as in `RICHModel.sample_tree`.

        Args:
            evidence: From `read`.

        Returns:
            The nodes of each level, by its name.
        """
        x = self.model.plated(evidence.pixels)
        with self.model.images_plate(evidence.scene_what.loc.shape[-2 - len(evidence.levels)]), self._learning():
            tree = self._sample_nodes(evidence, x)
            if evidence.background_what is not None:
                pyro.sample("background_what", ladder(self.model.background_prior(), evidence.background_what))
            if evidence.background is not None:
                self._sample_background(evidence.background)
            elif evidence.background_what is None and self.model.background is not None:
                raise InputError("this model has a background, so its encoder must give background_what")
            self.sample_own(self.model.image_latents(), x)
        return tree

    def _learning(self) -> AbstractContextManager[None]:
        """Like dropout, hard samples are relaxed while an encoder learns: an absent node has no gradient."""
        learning = getattr(self.encoder, "learning", False)
        return self.model.using("relaxed") if learning and self.model.mode == "hard" else nullcontext()

    def _sample_background(self, seen: BackgroundEvidence) -> None:
        if self.model.backgrounds.has_scenes:
            pyro.sample("background_addr", self.model.address(seen.addr_logits))
            pyro.sample("background_switch", self.model.presence(seen.switch_logits).to_event(2))
        pyro.sample("background_what", Normal(seen.what, seen.what_scale).to_event(1))
        pyro.sample("background_contrast", Normal(seen.contrast, _CONTRAST_SCALE).to_event(1))

    def _sample_nodes(self, evidence: Evidence, x: Tensor | None) -> dict[str, Nodes]:
        model, tree = self.model, {}
        with ExitStack() as subtree:
            what = pyro.sample("scene_what", ladder(model.scene_prior(), evidence.scene_what))
            frame, posterior = what.new_zeros(4), _Posteriors(model)
            for level, seen in zip(model.levels, evidence.levels, strict=True):
                name, child, appearance = level.name, level.prior(what), level.appearance
                cells = level.cells_over(evidence.shape)
                subtree.enter_context(level.plate(evidence.shape))
                pres_logit = posterior.logits(model.pres_prior(level, child), seen.pres_logit)
                pres = pyro.sample(f"{name}_pres", model.presence(pres_logit))
                subtree.enter_context(model.only_if(pres))
                posterior = posterior.below(pres)
                prior = model.pose_prior(level, child)
                located = self.encoder.locate(level, child._replace(pose=prior), seen, frame)
                pose = pyro.sample(f"{name}_pose", posterior(prior, located))
                frame = compose(frame, cells.frame(pose))
                addr, box = None, cells.box(pose)
                seen = self.encoder.glimpse(model, evidence, seen, Nodes(pres, frame, pose[..., 4], pose[..., :0], box))
                if not isinstance(appearance, Composite):
                    addr_logits = posterior.logits(model.addr_prior(level, child), seen.addr_logits, event_dims=1)
                    addr = pyro.sample(f"{name}_addr", model.address(addr_logits))
                what = pyro.sample(f"{name}_what", posterior(model.what_prior(level, child, addr), seen.what))
                if isinstance(appearance, Composite):
                    extent, log_precision = cast(Estimate, seen.log_extent)
                    ratio = posterior(model.ratio_prior(level, what), Estimate(extent - frame[..., 2:3], log_precision))
                    box = appearance.box(pyro.sample(f"{name}_ratio", ratio))
                nodes = Nodes(pres, frame, pose[..., 4], what, box, addr)
                own = self.sample_own(model.node_latents(level, nodes), x, nodes)
                tree[name] = nodes = model.vary(level, nodes, **own) if own else nodes
                frame, what = nodes.frame, nodes.what
        return tree


@dataclass(frozen=True)
class _Posteriors:
    """Prior times evidence.

    In discrete mode an absent node's latents stay in the density. The image says nothing about them, so there
    the posterior is the prior, and the bound is as tight as when they are left out.
    """

    model: RICHModel
    present: Tensor | None = None

    def __call__(self, prior: TorchDistribution, estimate: Estimate | None) -> TorchDistribution:
        assert estimate is not None
        posterior = ladder(prior, estimate)
        return posterior if self.present is None else Either(self.present, posterior, prior)

    def logits(self, prior: TorchDistribution, seen: Tensor | None, event_dims: int = 0) -> Tensor:
        assert seen is not None
        return logits_of(prior) + (seen if self.present is None else seen * self.present[(..., *[None] * event_dims)])

    def below(self, pres: Tensor) -> "_Posteriors":
        if self.model.mode != "discrete":
            return self
        return _Posteriors(self.model, (pres > 0) if self.present is None else (pres > 0) & self.present)
