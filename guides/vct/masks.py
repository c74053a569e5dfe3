"""The guide of VCT's mask model: a deterministic encoder from a scene to a token for each object."""

import torch
from jaxtyping import Float
from torch import Tensor

from probvc.errors import need
from probvc.guides.vct.guide import ConceptGuide
from probvc.models.images import Images
from probvc.models.program import plain_in_eval
from probvc.models.vct.masks import MaskModel
from probvc.nn.vct.masks import ObjectTokenizer

_JUDGED_PIXELS = 640  # so many choose between the starts
_SEED_NOISE = 0.7


class MaskGuide(ConceptGuide):
    """q(concepts | x) = δ(argmax p(x | C)), over C = V_T(seeds, I_T(x)) for a few fixed draws of the seeds.

    From one start, two tokens sometimes settle on one object. The model's own likelihood can tell.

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
        self.tokenizer = ObjectTokenizer(config)
        shape = config.starts - 1, config.concepts, len(self.tokenizer.places)
        fixed = torch.Generator().manual_seed(0)
        draws = _SEED_NOISE * torch.randn(shape, generator=fixed)
        self.register_buffer("seed_noise", torch.cat([torch.zeros(1, *shape[1:]), draws]), persistent=False)
        self.register_buffer("judged", torch.randperm(len(model.places), generator=fixed)[:_JUDGED_PIXELS], False)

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
        tokens, judged = self.tokenizer.image_tokens(x), self.judged
        found = torch.stack([self.start(x, tokens, seed_noise) for seed_noise in self.seed_noise])
        with torch.no_grad():
            pixels = x.flatten(2).mT[:, judged]
            fits = torch.stack([self.model.mixture(each, judged, config.sigma).log_prob(pixels) for each in found])
        best = found[fits.sum(-1).argmax(0), torch.arange(len(x))]
        return best.take_along_dim(best[..., :1].argsort(1), 1)

    def start(self, x: Tensor, tokens: Tensor, seed_noise: Tensor) -> Float[Tensor, "n concepts width"]:
        """The concepts that one draw of the seeds leads to, given the image `tokens` of `x`."""
        return self.tokenizer(tokens, self.tokenizer.seeds(x, self.model.backdrop, seed_noise))

    def groups(self) -> list[list[int]]:
        """The concepts that can be swapped: each token alone, as [[0], [1], ...]."""
        return [[token] for token in range(self.model.config.concepts)]
