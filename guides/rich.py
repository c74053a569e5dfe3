"""RICH's guide: read the image once, then draw the tree from the top down, each latent from prior times evidence."""

from contextlib import ExitStack
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.distributions import Estimate, ladder
from probvc.guides.evidence import Evidence, NodeEvidence, SceneReader
from probvc.models.program import Program, observed_images, visible_pixels
from probvc.models.rich import ChildPrior, Level, Primitive, RICHModel
from probvc.nn.fitting import turns
from probvc.nn.frames import compose, relative, wrap
from probvc.nn.render import Nodes


class RICHGuide(Program):
    """q(z | x), Eq. 4 of the paper. For each node v below the scene, with parent u:

        scene_what ~ q(what | x)
        pres_v     ~ q(pres | what_u, x_u)
        pose_v     ~ q(pose | what_u, x_u)
        what_v     ~ q(what | what_u, x_v),    ratio_v ~ q(ratio | what_v, x_v)       for an object (Eq. 9)
        addr_v     ~ q(addr | what_u, M, x_v), what_v  ~ q(what | M[addr_v], x_v)     for a part (Eq. 7)

    As in a Ladder VAE, a deterministic pass (`read`) gathers what the glimpses x_v say, and each posterior
    weighs that against the model's own prior. Many particles therefore cost little more than one.
    """

    amortised = True

    def __init__(self, model: RICHModel) -> None:
        super().__init__()
        self.model = model
        self.reader = SceneReader(model.config)

    def forward(
        self,
        x: Tensor | None = None,
        *,
        batch_size: int | None = None,
        pixel_mask: Tensor | None = None,
        observations: dict[str, Any] | None = None,
    ) -> dict[str, Nodes]:
        """Infer the trees of the images `x`. `ReweightedWakeSleep` passes its dreams as `observations`."""
        if observations is not None:
            x = observations["image"].flatten(0, -4)
        return self.sample_tree(self.read(x, batch_size=batch_size, pixel_mask=pixel_mask))

    def read(self, x: Tensor | None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None) -> Evidence:
        """The deterministic half: what the images say about every latent."""
        model, size = self.model, self.model.config.image_size
        x = observed_images(x, batch_size, pixel_mask, size)
        cells = [level.cells for level in model.levels]
        evidence: Evidence = self.reader(x, visible_pixels(pixel_mask, len(x), size), model.memory, cells)
        return evidence

    def sample_tree(self, evidence: Evidence) -> dict[str, Nodes]:
        """The random half, site for site as in `RICHModel.sample_tree`."""
        model, tree = self.model, {}
        with model.images_plate(len(evidence.scene_what.loc)), ExitStack() as subtree:
            what = pyro.sample("scene_what", ladder(model.scene_prior(), evidence.scene_what))
            frame = what.new_zeros(4)
            for level, seen in zip(model.levels, evidence.levels, strict=True):
                prior = level.prior(what)
                subtree.enter_context(level.plate())
                pres = pyro.sample(f"{level.name}_pres", model.presence(prior.pres_logit + seen.pres_logit))
                subtree.enter_context(model.only_if(pres))
                pose = pyro.sample(f"{level.name}_pose", ladder(prior.pose, _pose_estimate(level, prior, seen, frame)))
                frame = compose(frame, level.cells.frame(pose))
                addr = box = None
                if isinstance(level.appearance, Primitive):
                    addr_logits = level.appearance.addr_logits(prior) + seen.addr_logits
                    addr = pyro.sample(f"{level.name}_addr", model.address(addr_logits))
                    what = pyro.sample(f"{level.name}_what", ladder(level.appearance.what_prior(addr), seen.what))
                else:
                    what_prior = level.appearance.what_prior(prior.kind_logits)
                    what = pyro.sample(f"{level.name}_what", ladder(what_prior, seen.what))
                    ratio = ladder(level.appearance.ratio_prior(what), _ratio_estimate(seen, frame))
                    box = level.appearance.box(pyro.sample(f"{level.name}_ratio", ratio))
                tree[level.name] = Nodes(pres, frame, pose[..., 4], what, box, addr)
        return tree


def _pose_estimate(level: Level, prior: ChildPrior, seen: NodeEvidence, parent: Tensor) -> Estimate:
    """Restate where a node was seen in the image as a pose under its parent's *sampled* frame.

    The node so stays on its pixels wherever the parent's sample fell.
    """
    pose, log_slope = level.cells.unconstrain(relative(parent, seen.placement.loc[..., :4]))
    log_slope = log_slope + pad(parent[..., 2:3].expand(*parent.shape[:-1], 2), (0, 2))
    angle = _likeliest_angle(pose[..., 3:], seen.turn_scores, prior.pose.mean[..., 3:4], prior.pose.stddev[..., 3:4])
    depth = seen.placement.loc[..., 4:].expand_as(angle)
    return Estimate(
        torch.cat([pose[..., :3], angle, depth], -1), seen.placement.log_precision + 2 * pad(log_slope, (0, 1))
    )


def _likeliest_angle(angle: Tensor, turn_scores: Tensor | None, mean: Tensor, deviation: Tensor) -> Tensor:
    """Of the angles that look alike (a whole turn, or a quarter of one for a square), the nearest to the prior."""
    with torch.no_grad():
        options = wrap(angle - mean + (0 if turn_scores is None else turns(angle)))
        if turn_scores is not None:
            options = options.gather(-1, (turn_scores - 0.5 * (options / deviation) ** 2).argmax(-1, keepdim=True))
        shift = mean + options - angle
    return angle + shift


def _ratio_estimate(seen: NodeEvidence, frame: Tensor) -> Estimate:
    assert seen.log_extent is not None
    return Estimate(seen.log_extent.loc - frame[..., 2:3], seen.log_extent.log_precision)
