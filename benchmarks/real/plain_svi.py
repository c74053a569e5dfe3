"""Pyro's own loop on a fresh tiled RICH: plain crops, no schedule, no statistics of the data and a constant rate.

OMP_NUM_THREADS=1 python benchmarks/real/plain_svi.py data/nuclei/train runs/plain
"""

import pyro
import torch
import tyro
from pyro.infer import SVI, TraceMeanField_ELBO
from pyro.optim import ClippedAdam

import probvc
from probvc.config import RICHConfig
from probvc.guides import RICHGuide
from probvc.models import RICHModel


def crop(x, side=64):
    top, left = (int(torch.randint(length - side + 1, ())) for length in x.shape[2:])
    return x[..., top : top + side, left : left + side]


def main(folder: str, out: str, /, object_size: float = 17, steps: int = 1000, seed: int = 0) -> None:
    """Train on the images in `folder`, and save a run that any verb opens."""
    pyro.set_rng_seed(seed)
    images = probvc.data.load(folder)
    guide = RICHGuide(model := RICHModel(RICHConfig(tiles=True, object_size=object_size)))
    svi = SVI(model, guide, ClippedAdam({"lr": 1e-3}), TraceMeanField_ELBO())
    for _ in range(steps):
        svi.step(torch.cat([crop(images.images([at])) for at in torch.randint(len(images), [8]).tolist()]))
    probvc.save(model, guide, out)


if __name__ == "__main__":
    tyro.cli(main)
