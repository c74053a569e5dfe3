"""Check `mcmc` and `annealed_nll` against the model's own scenes, whose latents are known.

python benchmarks/sampling.py prior           # with every pixel hidden, the draws must follow the prior
python benchmarks/sampling.py calibration     # simulation-based calibration of the counts
python benchmarks/sampling.py bounds          # the two annealed bounds, and the 50-sample figure
"""

import numpy as np
import torch
import tyro
from scipy import stats
from torch import Tensor

import probvc
from probvc.inference import annealed_nll, mcmc, nll, refine, simulate
from probvc.inference.rich.ascent import recentred
from probvc.machine import tune_process


def counts_of(latents: dict[str, Tensor]) -> dict[str, Tensor]:
    objects = latents["object_pres"]
    return {"object": objects.sum((1, 2)).long(), "part": (objects * latents["part_pres"]).sum((1, 2)).long()}


def prior(run: str = "rich-shapes2d", samples: int = 2000, chains: int = 50, seed: int = 0) -> None:
    loaded = probvc.load(run)
    torch.manual_seed(seed)
    exact, x = simulate(loaded, samples)
    draws = mcmc(loaded, x[:1], samples, pixel_mask=torch.zeros(x.shape[2:]), chains=chains)
    for level, true in counts_of(exact).items():
        found, true = (each.flatten().bincount(minlength=17) / samples for each in (draws.counts[level], true))
        means = (f"{(each * torch.arange(17)).sum():.2f}" for each in (found, true))
        print(f"{level}s: means {' and '.join(means)}; total variation {(found - true).abs().sum() / 2:.3f}")


def calibration(run: str = "rich-shapes2d", count: int = 100, chains: int = 4, warmup: int = 15, seed: int = 0) -> None:
    """The true count's rank among one draw from each chain, with ties broken at random, must be uniform.

    Whole images leave little doubt, so every other scene has its right half hidden.
    """
    loaded = probvc.load(run)
    torch.manual_seed(seed)
    latents, x = simulate(loaded, count)
    visible = torch.ones_like(x[:, 0])
    visible[1::2, :, x.shape[-1] // 2 :] = 0
    draws = mcmc(loaded, x, chains, pixel_mask=visible, chains=chains, warmup=warmup)
    for level, true in counts_of(latents).items():
        drawn = draws.counts[level]
        ranks = (drawn + torch.rand(drawn.shape) < true + torch.rand(count)).sum(0)
        for name, own in ("whole", slice(0, None, 2)), ("half hidden", slice(1, None, 2)):
            tally, error = ranks[own].bincount(minlength=chains + 1).tolist(), (drawn - true)[:, own].float()
            print(
                f"{level}s, {name}: ranks {tally}, χ² p = {stats.chisquare(tally).pvalue:.2f};",
                f"{(error == 0).float().mean():.0%} of draws are right; mean error {error.mean():+.2f}",
                f"± {error.mean(0).std() / len(error.T) ** 0.5:.2f}",
            )


def bounds(run: str = "rich-shapes2d", count: int = 8, steps: int = 200, chains: int = 2, real: bool = False) -> None:
    """In nats above each scene's lower bound. `real` test images have none, so there above the annealed upper one."""
    loaded = probvc.load(run)
    torch.manual_seed(0)
    latents, x = (
        (None, probvc.data.load(loaded.config.data, "test").images(range(count))) if real else simulate(loaded, count)
    )
    model, refined = loaded.model, refine(loaded, x)
    uppers = {
        "annealed": annealed_nll(model, refined, x, steps, chains=chains),
        "50 samples, centred as `evaluate` does": nll(model, recentred(loaded.guide, x, steps=16), x),
        "50 samples from the guide": nll(loaded, x),
    }
    lower = uppers["annealed"] if real else annealed_nll(model, refined, x, steps, chains=chains, latents=latents)
    for name, upper in uppers.items():
        gaps = (upper - lower).numpy()
        print(f"{name}: median {np.median(gaps):.1f}, mean {gaps.mean():.1f}; each {gaps.round(1).tolist()}")


if __name__ == "__main__":
    tune_process()
    tyro.extras.subcommand_cli_from_dict({"prior": prior, "calibration": calibration, "bounds": bounds})
