"""RICH's objective: Pyro's ELBO on real images, plus the sleep term on dreamt ones."""

import logging
import math
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.config import RICHTraining
from probvc.guides import RICHGuide
from probvc.inference import generate, generate_objects
from probvc.models import RICHModel
from probvc.models.rich import Composite, Scene
from probvc.nn.fitting import same_hue
from probvc.nn.frames import glimpse, relative
from probvc.nn.optimizer import split_for_muon
from probvc.nn.render import Nodes
from probvc.nn.templates import mean_color
from probvc.plots import image_grid, parse_grid, template_grid
from probvc.training import ranks
from probvc.training.dreams import dream
from probvc.training.objective import Group, Objective, frozen, negative_elbo, ramp, weight_sites
from probvc.training.replay import Replay

_SLEEP_ALONE_UNTIL = 0.08  # the share of a run before the guide is worth showing real images
_ANNEALED_BY = 0.6

log = logging.getLogger(__name__)


class RICHObjective(Objective):
    """loss = -ELBO + boundary_weight · boundary + sleep_weight · sleep.

    The ELBO is taken with relaxed samples and noisy boxes, so it is logged as a `surrogate`: it bounds nothing.
    Without the sleep term there is no KL warm-up either, which leaves the paper's objective.
    """

    model: RICHModel
    guide: RICHGuide

    def __init__(self, config: RICHTraining) -> None:
        super().__init__()
        self.config = config
        self.model = RICHModel(config.model)
        self.model.temperature = config.temperature
        self.guide = RICHGuide(self.model)
        self.replay = Replay(config.model)
        self._parsed: tuple[Tensor, Scene] | None = None

    def forward(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        with self.model.memory.decoded_once():
            return self._terms(x, self._stage(progress))

    def _terms(self, x: Tensor, progress: float) -> dict[str, Tensor]:
        config, terms = self.config, {}
        loss = x.new_zeros(())
        if config.sleep_weight:
            terms["sleep"] = self.sleep_loss(config.dreams, maturity=ramp(progress, 0.15, 0.3))
            loss = loss + config.sleep_weight * terms["sleep"]
        if progress >= _SLEEP_ALONE_UNTIL or not config.sleep_weight:
            annealing = 1 - ramp(progress, 0, _ANNEALED_BY)
            terms["surrogate"], scene = self.wake_loss(x, annealing, config.ratio_noise * (1 - progress))
            loss = loss + terms["surrogate"]
            if config.boundary_weight:
                terms["boundary"] = boundary_loss(x, scene.nodes)
                loss = loss + config.boundary_weight * annealing * terms["boundary"]
            objects, parts = (nodes.pres.detach() for nodes in scene.nodes.values())
            terms |= {"objects": objects.sum() / len(x), "parts": (objects * parts).sum() / len(x)}
            self._parsed = x, scene
        return {"loss": loss, **terms}

    def wake_loss(self, x: Tensor, annealing: float, ratio_noise: float) -> tuple[Tensor, Scene]:
        """The relaxed -ELBO of real images, and the scenes that were drawn for it."""
        scenes = []
        # At full weight from the start, their KL would silence these latents before anything could read them.
        kl_weight = 0.03**annealing if self.config.sleep_weight else 1.0
        warm_up = weight_sites({"scene_what", "object_pose", "object_what"}, kl_weight)
        model = warm_up(lambda x: scenes.append(self.model.forward(x)))
        # Beside the sleep term the ELBO adds only noise to the proposers' gradient, at a tenth of the step's time.
        resting = frozen(self.guide.reader.search) if self.config.sleep_weight else nullcontext()
        with self.model.using("relaxed", ratio_noise), resting:
            return negative_elbo(model, warm_up(self.guide.forward), x), scenes[0]

    def sleep_loss(self, count: int, maturity: float) -> Tensor:
        """How badly the guide's proposals find the objects and parts of `count` dreams, per dream."""
        search = self.guide.reader.search
        images, objects, parts = dream(self.model, self.replay, count, search.resolution, maturity)
        placed, position = objects.pres[..., 0] > 0, objects.frame[..., 0, :2]
        loss = search.proposers[0].loss(search.proposers[0](images), placed, position)

        # The real glimpses will be a little off centre, so these are too.
        frame = objects.frame[placed]
        frame = frame + pad(0.06 * frame[..., 2:3].exp() * torch.randn_like(frame[..., :2]), (0, 2))
        loss = loss + search.proposers[1].loss(
            search.look(1, images, placed.nonzero()[:, 0], frame[:, 0]),
            present=parts.pres[placed] > 0,
            position=relative(frame, parts.frame[placed])[..., :2],
            looks=(
                parts.frame[placed][..., 2] - math.log(self.config.model.parts.size),
                mean_color(parts.what)[placed],
            ),
        )
        return loss / count

    def parameter_groups(self) -> list[Group]:
        search, memory = self.guide.reader.search, list(self.model.memory.parameters())
        mixtures = [parameter for name, parameter in self.model.named_parameters() if ".components." in name]
        taken = {*memory, *search.parameters(), *mixtures}
        matrices, others = ([each for each in kind if each not in taken] for kind in split_for_muon(self))
        proposer_matrices, proposer_others = split_for_muon(search)
        # For trained proposers the ELBO's gradient is mostly noise, which the optimiser would follow at full speed.
        pace = 0.003 if self.config.init is not None and not self.config.sleep_weight else 1.0
        return [
            Group(proposer_matrices, 4 * pace, muon=True),
            Group(proposer_others, pace),
            Group(memory, 3.0),
            Group(mixtures, 10.0),
            Group(matrices, 2.0, muon=True),
            Group(others, 1.5),
        ]

    def check(self, x: Tensor) -> None:
        if x.amax(1).median() > 0.15:
            log.warning("RICH draws its parts on black, and these images are mostly not black; expect a poor parse")

    @torch.no_grad()
    def after_step(self, step: int, progress: float) -> None:
        if self._parsed is None:
            return
        (x, scene), memory, progress = self._parsed, self.model.memory, self._stage(progress)
        self.replay.remember(x, scene, memory.rare())
        objects, parts = scene.nodes.values()
        assert parts.addr is not None
        memory.count(ranks.gather(parts.addr * (objects.pres * parts.pres)[..., None]).sum((0, 1, 2)))
        # First every template is put to work; then copies of one shape are left to die out.
        if progress < 0.35 and step % 10 == 0:
            memory.reseed()
        self._tend_mixture(ranks.gather(objects.what)[ranks.gather(objects.pres) > 0.5], reseed=progress < 0.7)
        memory.pliancy.fill_(ramp(progress, 0.5, 0.6))
        memory.rivalry.fill_(8 * ramp(progress, 0.35, 0.5))

    def _tend_mixture(self, what: Tensor, reseed: bool) -> None:
        """Follow each component's share of the objects `what`, and put idle components back to work."""
        appearance = self.model.levels[0].appearance
        assert isinstance(appearance, Composite)
        shares = appearance.what_prior(what.new_zeros(appearance.kinds)).log_joint(what).softmax(-1)
        appearance.components.count(shares.sum(0))
        if reseed:
            appearance.components.reseed(what)

    def _stage(self, progress: float) -> float:
        """A run that starts from trained weights has its annealing behind it."""
        return progress if self.config.init is None else 1.0

    def draw(self, x: Tensor, folder: Path) -> None:
        parse_grid(self.model, self.guide, x).save(folder / "parses.png")
        template_grid(self.model).save(folder / "templates.png")
        image_grid([generate(self.model, 8), generate_objects(self.model, 8).image]).save(folder / "samples.png")


def boundary_loss(x: Tensor, tree: dict[str, Nodes], side: int = 16) -> Tensor:
    """Points of a part's own colour on the rim of its glimpse, per image: signs that it holds only a piece (A.2)."""
    parts = tree["part"]
    alive = (tree["object"].pres * parts.pres).detach() > 0.5
    pixels, _ = glimpse(x, alive.nonzero()[:, 0], parts.frame[alive], side)
    rim = pad(x.new_zeros(side - 2, side - 2, dtype=torch.bool), (1, 1, 1, 1), value=True)
    pixels, color = pixels[..., rim], mean_color(parts.what)[alive].detach()
    brightness = (pixels * color[..., None]).sum(1) / (color.square().sum(-1, keepdim=True) + 0.01)
    return (brightness * same_hue(pixels, color)).sum() / len(x)
