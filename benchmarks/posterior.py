"""Where a RICH run's nats go, and what `refine` gains, on test images.

python benchmarks/posterior.py rich-shapes2d
"""

from collections import Counter

import torch
import tyro
from pyro import poutine

import probvc
from probvc.evaluation.rich.square import DetectionTally
from probvc.inference import Importance, importance, refine
from probvc.inference.batching import batches
from probvc.inference.latents import latents
from probvc.inference.likelihood import nll_floor


def main(run: str, /, count: int = 256, seed: int = 0) -> None:
    loaded = probvc.load(run)
    model, config = loaded.model, loaded.config
    scenes = probvc.data.load(config.data, "test", config.model.image_size)
    torch.manual_seed(seed)
    kl: Counter[str] = Counter()
    results = {name: (DetectionTally(), []) for name in ("guide", "refined")}
    for batch in batches(count, "refining", size=16):
        x = scenes.images(batch)
        with torch.no_grad():
            q = poutine.trace(loaded.guide).get_trace(x)
            p = poutine.trace(poutine.replay(model, q)).get_trace(x)
            q.compute_log_prob(), p.compute_log_prob()
        kl.update({name: (q.nodes[name]["log_prob_sum"] - p.nodes[name]["log_prob_sum"]).item() for name in latents(q)})
        for guide, (tally, weights) in zip(
            (loaded.guide, refine(model, loaded.guide, x)), results.values(), strict=True
        ):
            tally.add(guide, scenes, batch, samples=50)
            weights.append(importance(model, guide, x, 50).log_weights)

    print("KL per image:", ", ".join(f"{name} {total / count:.1f}" for name, total in kl.items()))
    floor = nll_floor(config.model.sigma, config.model.image_size)
    for name, (tally, chunks) in results.items():
        weights = Importance(torch.cat(chunks, 1))
        print(
            f"{name}: excess -ELBO {-weights.elbo.mean() - floor:.1f} and NLL {weights.nll.mean() - floor:.1f};",
            f"median Pareto k {weights.pareto_k.median():.1f} and ESS {weights.ess.median():.1f};",
            ", ".join(f"{score} {value:.4f}" for score, value in tally.scores().items()),
        )


if __name__ == "__main__":
    tyro.cli(main)
