"""A guide for one particular batch of images: RICH's guide, with its evidence set free."""

import torch
from torch import Tensor, nn

from probvc.distributions import Estimate
from probvc.errors import InputError
from probvc.guides.rich.evidence import Evidence, NodeEvidence, map_nested
from probvc.guides.rich.guide import RICHGuide
from probvc.guides.rich.kinds import Kinds
from probvc.guides.rich.lesson import Lesson
from probvc.guides.rich.siblings import Siblings
from probvc.models.images import Images, as_images, visible_pixels
from probvc.models.program import Program, overridden
from probvc.models.rich import RICHModel
from probvc.nn.rich.nodes import Nodes


class RefinedGuide(Program):
    """The same posterior family as `guide`, starting at its answer for `x`. Only the offsets are parameters."""

    def __init__(self, guide: "RICHGuide | RefinedGuide", x: Images, pixel_mask: Tensor | None = None) -> None:
        super().__init__()
        if names := overridden(guide, "forward"):
            raise InputError(f"a refined guide would never call {names[0]}; override read, sample_tree or posterior")
        self.x, self.pixel_mask = as_images(x, guide, pixel_mask).nan_to_num(), pixel_mask
        # In a tuple, so that the guide's weights are not counted as ours.
        self._amortised: tuple[RICHGuide] = guide._amortised if isinstance(guide, RefinedGuide) else (guide,)
        with torch.no_grad():
            self.start = guide.read(x, pixel_mask=pixel_mask)
        estimates: list[Estimate] = []
        map_nested(estimates.append, self.start, Estimate)
        self.offsets = nn.ParameterList(tensor.new_zeros(tensor.shape) for estimate in estimates for tensor in estimate)

    @property
    def amortised(self) -> RICHGuide:
        return self._amortised[0]

    @property
    def model(self) -> RICHModel:
        return self.amortised.model

    @property
    def kinds(self) -> Kinds | None:
        return self.amortised.kinds

    @property
    def siblings(self) -> Siblings | None:
        return self.amortised.siblings

    @property
    def lesson(self) -> Lesson | None:
        return self.amortised.lesson

    def forward(
        self, x: Images | None = None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None
    ) -> dict[str, Nodes]:
        return self.sample_tree(self.read(x, pixel_mask=pixel_mask))

    def sample_tree(self, evidence: Evidence) -> dict[str, Nodes]:
        return self.amortised.sample_tree(evidence)

    def read(self, x: Images | None, *, batch_size: int | None = None, pixel_mask: Tensor | None = None) -> Evidence:
        if x is None or not torch.equal(as_images(x, self, self.pixel_mask).nan_to_num(), self.x):
            raise InputError("a refined guide serves only the images that it was refined on")
        asked, own = (visible_pixels(each, self.x) for each in (pixel_mask, self.pixel_mask))
        if asked is not None and not (asked.all() if own is None else torch.equal(asked, own)):
            raise InputError("a refined guide serves only the pixel_mask that it was refined with")
        offsets = iter(self.offsets)

        def moved(seen: Estimate) -> Estimate:
            # In standard deviations, so that one learning rate suits every latent.
            deviation = (-0.5 * seen.log_precision).exp().clamp(max=1)
            return Estimate(seen.loc + deviation * next(offsets), seen.log_precision + 0.5 * next(offsets))

        evidence = map_nested(moved, self.start, Estimate)
        inner = [_centred(seen, start) for seen, start in zip(evidence.levels[:-1], self.start.levels, strict=False)]
        return evidence._replace(levels=[*inner, evidence.levels[-1]])


def _centred(seen: NodeEvidence, start: NodeEvidence) -> NodeEvidence:
    """Keep an inner node on the mean of its children. No pixel holds it there, so SVI could drag it off them."""
    pairs = zip(start.placement, seen.placement, strict=True)
    return seen._replace(placement=Estimate(*(torch.cat([old[..., :2], new[..., 2:]], -1) for old, new in pairs)))


TreeGuide = RICHGuide | RefinedGuide
