"""The guide of VCT's mask model: a deterministic encoder from a scene to a token for each object."""

import pyro
import pyro.distributions as dist
import torch
from jaxtyping import Float
from torch import Tensor

from probvc.errors import need
from probvc.guides.vct.disentangling import disentangling_loss
from probvc.guides.vct.guide import ConceptGuide
from probvc.models.images import Images
from probvc.models.program import plain_in_eval
from probvc.models.vct.masks import MaskModel
from probvc.nn.vct.concepts import Concepts
from probvc.nn.vct.masks import CompetingTokenizer, PrototypeTokenizer

_JUDGED_PIXELS = 640  # so many choose between the starts
_SEED_NOISE, _TRAINING_SEED_NOISE, _PLACE_NOISE = 0.7, 0.5, 0.005
_SWAPS = 4


class MaskGuide(ConceptGuide):
    """q(concepts | x) = δ(argmax p(x | C)), over C = V_T(seeds, I_T(x)) for a few fixed draws of the seeds.

    From one start, two tokens sometimes settle on one object. The model's own likelihood can tell.
    In `train` mode there is one random start, and Gaussian noise on its tokens.

    Args:
        model: The model whose likelihood chooses between the starts.
    """

    model: MaskModel
    seed_noise: Tensor
    judged: Tensor

    def __init__(self, model: MaskModel) -> None:
        need(model, MaskModel, "a MaskGuide needs a MaskModel")
        super().__init__(model)
        config = model.config
        self.tokenizer = CompetingTokenizer(config) if config.competition else PrototypeTokenizer(config)
        shape = config.starts - 1, config.concepts, len(self.tokenizer.places)
        fixed = torch.Generator().manual_seed(0)
        draws = _SEED_NOISE * torch.randn(shape, generator=fixed)
        self.register_buffer("seed_noise", torch.cat([torch.zeros(1, *shape[1:]), draws]), persistent=False)
        self.register_buffer("judged", torch.randperm(len(model.places), generator=fixed)[:_JUDGED_PIXELS], False)

    def forward(self, x: Images | None = None, *, batch_size: int | None = None) -> Concepts:
        """Draw the tokens of each scene.

        Args:
            x: Images [n, 3, H, W] in [0, 1].
            batch_size: Only so that model and guide take the same arguments. If given, it must be n.

        Returns:
            The tokens [n, concepts, width], without any training noise.
        """
        if not self.training:
            return super().forward(x, batch_size=batch_size)
        x, settings = self.observed_images(x, batch_size), self.model.settings
        concepts = self._from_a_random_start(x)
        noise = torch.full_like(concepts, settings.noise)
        noise[..., :2] = _PLACE_NOISE
        with self.model.images_plate(len(x)), self.model.concepts_plate():
            pyro.sample("concepts", dist.Normal(concepts, noise).to_event(1))
        if settings.disentangling_weight and len(x) > 1:
            weight = settings.disentangling_weight * x[:, 0].numel()
            pyro.factor("disentangling", weight * self._disentangling(concepts.detach()), has_rsample=True)
        return concepts

    @plain_in_eval
    def encode(self, x: Images) -> Float[Tensor, "n concepts width"]:
        """The tokens of the scenes `x`, from left to right.

        Args:
            x: Images [n, 3, H, W] in [0, 1].

        Returns:
            For each token, its x and y in [-1, 1], and then its appearance.
        """
        config = self.model.config
        x = self.observed_images(x)
        found, judged = self.tokenizer.read(x, self.model.backdrop, self.seed_noise), self.judged
        with torch.no_grad():
            pixels = x.flatten(2).mT[:, judged]
            fits = torch.stack([self.model.mixture(each, judged, config.sigma).log_prob(pixels) for each in found])
        best = found[fits.sum(-1).argmax(0), torch.arange(len(x))]
        return best.take_along_dim(best[..., :1].argsort(1), 1)

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped: each token alone, as [[0], [1], ...]."""
        return [[token] for token in range(self.model.config.concepts)]

    def _from_a_random_start(self, x: Tensor) -> Concepts:
        seed_noise = _TRAINING_SEED_NOISE * torch.randn_like(self.seed_noise[[0] * len(x)])
        return self.tokenizer.read(x, self.model.backdrop, seed_noise[None])[0]

    def _disentangling(self, concepts: Concepts) -> Tensor:
        own, donors = concepts[:_SWAPS], concepts.roll(1, 0)[:_SWAPS]
        slots = torch.randint(concepts.shape[1], (len(own),), device=own.device)
        redraw = torch.no_grad()(self.model.decode)
        return disentangling_loss(
            own, donors, slots, redraw=redraw, tokenizer=self._from_a_random_start, sharpness=1.0, least_move=1e-3
        )
