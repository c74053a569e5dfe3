"""The RICH paper's Fig. 7 and 11: how many labels a classifier needs on top of RICH's tree, and on SPAIR's parts.

python benchmarks/data_efficiency.py shapes2d     # the sum, over objects, of the number of distinct shapes in each
python benchmarks/data_efficiency.py digits       # the sum, over objects, of the largest digit in each
"""

from pathlib import Path
from typing import Literal

import numpy as np
import torch
import tyro
from matplotlib.figure import Figure
from torch import Tensor, nn

import probvc
from probvc.inference.batching import batches
from probvc.inference.latents import trace_likeliest
from probvc.machine import tune_process

TASKS = {  # each object's term of the label, and the number of classes
    "shapes2d": (lambda shapes: len(set(shapes)), 13),
    "digits": (lambda shapes: max(map(int, shapes)), 37),
}
HELD_OUT, RATES, STEPS, WIDTH = 1600, (1e-3, 3e-3, 1e-2), 1200, 48


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


class Classifier(nn.Module):
    """f3(Σ_u w_u f2(Σ_v w_v f1(part_v))), on features [images, objects, parts, features].

    For RICH (Eq. 10) v runs over the parts of object u. SPAIR (Eq. 11) has one "object" that holds all of the parts,
    so it gets four sets of weights w_v, each of which can learn to pick out one true object.
    """

    def __init__(self, features: int, classes: int, heads: int) -> None:
        super().__init__()
        self.f1, self.f2, self.f3 = mlp(features, WIDTH), mlp(WIDTH, WIDTH), mlp(WIDTH, classes)
        self.part_weights, self.object_weights = mlp(features, heads), mlp(WIDTH, 1)

    def forward(self, parts: Tensor) -> Tensor:
        objects = (self.part_weights(parts).sigmoid().mT @ self.f1(parts)).flatten(1, 2)
        return self.f3((self.object_weights(objects).sigmoid() * self.f2(objects)).sum(1))


@torch.no_grad()
def features(run: probvc.Run, x: Tensor) -> Tensor:
    """pres · M[addr] for RICH, and pres · (M[addr], what, pose) for SPAIR."""
    tree = trace_likeliest(run.guide, x).nodes["_RETURN"]["value"]
    parts, memory = tree["part"], run.model.memory.embeddings
    # A rotation of the memory's rows, which keeps their distances and is far shorter.
    looks = parts.addr @ torch.linalg.qr((memory / memory.norm(dim=1).mean()).T).R.T
    if "object" in tree:
        return (tree["object"].pres * parts.pres)[..., None] * looks
    pose = torch.cat([parts.frame[..., :3], parts.frame[..., 3:].cos(), parts.frame[..., 3:].sin()], -1)
    return (parts.pres[..., None] * torch.cat([looks, parts.what, pose], -1))[:, None]


def encode(runs: dict[str, probvc.Run], name: str, split: str, count: int) -> tuple[dict[str, Tensor], Tensor]:
    scenes, found, labels = probvc.data.load(name, split), {model: [] for model in runs}, []
    for batch in batches(count, "encoding"):
        x = scenes.images(batch)
        for model, run in runs.items():
            found[model].append(features(run, x))
        for objects in map(scenes.objects, batch):
            labels.append(sum(TASKS[name][0]([part["shape"] for part in item["parts"]]) for item in objects))
    return {model: torch.cat(chunks) for model, chunks in found.items()}, torch.tensor(labels)


def fit(x: Tensor, y: Tensor, classes: int, rate: float) -> Classifier:
    torch.manual_seed(0)
    classifier = Classifier(x.shape[-1], classes, heads=4 if x.shape[1] == 1 else 1)
    optimizer = torch.optim.AdamW(classifier.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=STEPS)
    for rows in torch.randint(len(x), (STEPS, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return classifier.requires_grad_(False)


def accuracy(classifier: Classifier, x: Tensor, y: Tensor) -> float:
    return (classifier(x).argmax(-1) == y).float().mean().item()


def main(
    name: Literal["shapes2d", "digits"],
    /,
    sizes: tuple[int, ...] = (50, 100, 200, 400, 800, 1600, 3200, 6400),
    tests: int = 3200,
    out: Path = Path("runs/paper"),
) -> None:
    """Both models are the shipped runs."""
    runs = {model: probvc.load(f"{model}-{name}") for model in ("rich", "spair")}
    out.mkdir(parents=True, exist_ok=True)
    # The classifiers learn from scenes that neither model has seen.
    (inputs, y), (test_inputs, test_y) = (
        encode(runs, name, "validation", HELD_OUT + max(sizes)),
        encode(runs, name, "test", tests),
    )

    figure = Figure(figsize=(4.5, 3), layout="constrained")
    axes = figure.subplots()
    for model, x in inputs.items():
        scores = []
        for size in sizes:
            tried = [fit(x[HELD_OUT:][:size], y[HELD_OUT:][:size], TASKS[name][1], rate) for rate in RATES]
            best = tried[np.argmax([accuracy(each, x[:HELD_OUT], y[:HELD_OUT]) for each in tried])]
            scores.append(accuracy(best, test_inputs[model], test_y))
        weights = sum(each.numel() for each in best.parameters())
        print(
            f"{model} ({weights} weights):",
            ", ".join(f"{size} {score:.3f}" for size, score in zip(sizes, scores, strict=True)),
        )
        axes.semilogx(sizes, scores, "o-", label=model.upper())
    axes.set(xlabel="labelled scenes", ylabel="test accuracy", title=name)
    axes.legend()
    figure.savefig(out / f"data-efficiency-{name}.png")


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
