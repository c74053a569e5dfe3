"""The masks of VCT's objects; whether removing a token removes just its tetromino; and the paper's Fig. 4 and 5.

    python benchmarks/objects.py vct-tetris

The true masks only judge. Each token is removed in turn, and the picture is compared with the real scene less one
piece. A pixel is right if no channel is off by more than 0.2; the darkest pixel of a piece is 0.25. A removal works
if 95% of each piece's pixels, the absent one's too, and 99% of the background's are right.
"""

from pathlib import Path

import torch
import tyro

import probvc
from probvc.evaluation.scores import mask_scores
from probvc.inference.batching import batches
from probvc.machine import tune_process
from probvc.plots.grids import labelled_grid

NEEDED = torch.tensor([0.99, 0.95, 0.95, 0.95])


def removable(model, tokens, x, masks):
    """For [scenes, pieces], whether some token's removal takes away just that piece."""
    regions = (masks[:, None] == torch.arange(4)[:, None, None]).float()
    without = torch.stack(
        [model.decode(tokens[:, torch.arange(tokens.shape[1]) != k]) for k in range(tokens.shape[1])], 1
    )
    wanted = x[:, None] * (1 - regions[:, 1:, None])
    right = ((without[:, None] - wanted[:, :, None]).abs().amax(3) <= 0.2).float()
    shares = torch.einsum("npkyx,nryx->npkr", right, regions / regions.sum((2, 3), keepdim=True))
    return (shares >= NEEDED).all(-1).any(-1)


@torch.no_grad()
def main(run: str, /, limit: int | None = None, picture: Path | None = None) -> None:
    loaded = probvc.load(run)
    guide, scenes = loaded.guide, probvc.data.load(data := loaded.config.data, "test")
    model, worked, labels = guide.model, [], []
    for batch in batches(len(range(len(scenes))[:limit]), "removing", 8):
        tokens = guide.encode(x := scenes.images(batch))
        labels.append(model.owners(tokens, x).max(1).indices)
        if data == "tetris":
            worked.append(removable(model, tokens, x, torch.from_numpy(scenes.masks[list(batch)])))
    labels = torch.cat(labels)
    several = (true := scenes.masks[: len(labels)]).max((1, 2)) > 1
    print(len(labels), "scenes:", mask_scores(labels, scenes))
    print(several.sum(), "of two objects or more: fg_ari", probvc.metrics.fg_ari(labels[several], true[several]))
    if worked:
        print(f"scenes in which all removals work: {torch.cat(worked).all(1).float().mean():.4f}")
    if picture:
        x = scenes.images(range(8))
        own, other = guide.encode(x), guide.encode(x.roll(1, 0))
        edits = {
            "remove 0": own[:, 1:],
            "add donor's 2": torch.cat([own, other[:, 2:]], 1),
            "recombine": torch.cat([own[:, :1], other[:, 1:]], 1),
            "interpolate 0": torch.cat([own[:, :1].lerp(other[:, :1], 0.5), own[:, 1:]], 1),
        }
        rows = {"image": x, "donor": x.roll(1, 0), **{name: model.decode(each) for name, each in edits.items()}}
        labelled_grid(rows).save(picture)


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
