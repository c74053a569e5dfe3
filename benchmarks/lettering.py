"""Train the shipped network that finds burnt-in lettering and scale bars, on drawn scenes. It takes six minutes.

python benchmarks/lettering.py probvc/weights/lettering.pt
"""

import string
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
import torch
import tyro
from PIL import Image, ImageDraw, ImageFont
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d

from probvc.data.synthetic import clutter
from probvc.machine import tune_process
from probvc.nn.optimizer import Optimizer, split_for_muon
from probvc.nn.rich.lettering import LetteringNet
from probvc.nn.rich.tiles import resample

BATCH, SIDE = 24, 96
FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSansMono",
    "DejaVuSerif",
    "STIXGeneral",
    "STIXGeneralBol",
    "cmss10",
    None,
)
SIGNS = [*string.ascii_letters, *string.digits * 4, *"   ().:="]


@cache
def font(name, size):
    if name is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)


def annotation(rng):
    """The ink [SIDE, SIDE] of a line of text, a bar or both, drawn at another size and then resampled."""
    side = round(SIDE * np.exp(rng.uniform(-0.5, 1)))
    picture, size = Image.new("L", (side, side)), round(side / SIDE * np.exp(rng.uniform(np.log(7), np.log(40))))
    pen, (x, y), kind = ImageDraw.Draw(picture), rng.uniform(-0.1, 0.6, 2) * side + [0, size / 2], rng.integers(4)
    if kind > 0:
        pen.text((x, y), "".join(rng.choice(SIGNS, rng.integers(3, 10))), 255, font(rng.choice(FONTS), max(size, 6)))
    if kind < 3:
        thickness, top = rng.uniform(1, 10) * side / SIDE, y + rng.choice([-0.6, 1.3]) * size
        length = max(0.3 * side, 6 * thickness) * rng.uniform(1, 2.5)
        pen.rectangle((left := x - rng.uniform(0, 0.2) * side, top, left + length, top + thickness), 255)
    return resample(torch.from_numpy(np.array(picture))[None] / 255, (SIDE, SIDE))


def decoys(rng):
    """The ink [SIDE, SIDE] of things to count that are as crisp as lettering, and may stand in rows as letters do."""
    pen = ImageDraw.Draw(picture := Image.new("L", (2 * SIDE, 2 * SIDE)))
    kind, radius, stray = rng.integers(7), np.exp(rng.uniform(np.log(6), np.log(30))), rng.choice([0, 0.05, 0.3, 1])
    half = radius * np.array([1, np.exp(rng.normal(0, rng.choice([0, 0.3])))])
    if kind == 3:
        half = half * [rng.uniform(1, 2), rng.uniform(0.2, 0.4)]
    gaps = 2 * half * np.exp(rng.uniform(0, [0.7, 1.6])) if kind < 5 else 2 * half * rng.uniform(1.5, 3, 2)
    kept, width, shades = rng.choice([0.4, 0.8, 1]), int(rng.integers(2, 7)), rng.choice([0, 150])
    for place in np.ndindex(*(2 + 2 * SIDE // gaps).astype(int)):
        if rng.random() > kept:
            continue
        centre, own = gaps * (place + stray * rng.uniform(-0.5, 0.5, 2) - 0.3), half * rng.lognormal(0, stray / 4)
        box, fill = [*(centre - own), *(centre + own)], int(255 - shades * rng.random())
        if kind < 2:
            pen.ellipse(box, None if kind else fill, fill, width)
        elif kind < 4:
            pen.rounded_rectangle(box, own.min() * (kind == 3), fill)
        elif kind == 4:
            pen.regular_polygon((*centre, own[0]), 3 + width % 4, rng.choice([0, 360 * rng.random()]), fill)
        elif kind == 5:  # a piece of four blocks
            for corner in centre + own[0] * 0.7 * np.eye(2)[rng.integers(2, size=4)].cumsum(0):
                pen.rectangle([*corner, *(corner + own[0] * 0.7 - width % 2)], fill)
        else:  # a sign on its own, or with one other
            for shift in rng.normal(0, radius, (rng.integers(1, 3), 2)):
                pen.text(centre + shift, rng.choice(SIGNS), fill, font(rng.choice(FONTS), round(2.5 * radius)))
    picture = picture.rotate(rng.normal(0, 15) if kind == 6 else 0, Image.BILINEAR)
    return resample(torch.from_numpy(np.array(picture))[None] / 255, (SIDE, SIDE))


def example(scenes, crisp, rng):
    """A piece of a scene, which may be dim, with ink on it; and where that is."""
    side = rng.integers(SIDE, clutter.SIDE + 1)
    top, left = rng.integers(0, 1 + clutter.SIDE - side, 2)
    piece = np.rot90(scenes[rng.integers(len(scenes))][top : top + side, left : left + side], rng.integers(4))
    x = resample(torch.from_numpy(piece.copy()).permute(2, 0, 1) / 255, (SIDE, SIDE))
    if rng.random() < 0.5:  # things on black or on white
        x = (rng.choice([-1, 1]) * (x - x.median())).clamp(min=-0.02) * np.exp(rng.uniform(-1.5, 1)) + 0.04
        x = (1 - x if rng.random() < 0.3 else x).clamp(0, 1)
    color = torch.rand(3, 1, 1).round() if rng.random() < 0.2 else (x.mean() < 0.5).float()
    color = x.mean().lerp(color, rng.choice([1, 1, rng.uniform(0.4, 1)]))
    x = x.lerp(x.median(), rng.choice([0, 0, 0, 1])) + rng.choice([0, 0.01]) * torch.randn(SIDE, SIDE)
    if rng.random() < 0.45:
        x = x.lerp(
            color.lerp(torch.rand(3, 1, 1), rng.choice([0, 0.5])),
            rng.uniform(0.5, 1.3) ** 0.5 * crisp[rng.integers(len(crisp))],
        )
    ink = annotation(rng) if rng.random() < 0.4 else torch.zeros(1, SIDE, SIDE)
    return x.clamp(0, 1).lerp(color, ink), ink


def main(out: Path, /, scenes: int = 1200, steps: int = 4000) -> None:
    tune_process()
    torch.manual_seed(0)
    drawn = [clutter.scene(np.random.default_rng(seed), lettering=False)[0] for seed in range(scenes)]
    rng, net = np.random.default_rng(0), LetteringNet()
    crisp = [decoys(rng) for _ in range(4 * scenes)]
    matrices, rest = split_for_muon(net)
    optimizer = Optimizer([{"params": matrices, "muon": True}, {"params": rest}])
    for step in range(steps):
        for group in optimizer.param_groups:
            group["lr"] = 6e-3 * min((step + 1) / 50, 1, (1 - step / steps) / 0.7)
        x, ink = map(torch.stack, zip(*(example(drawn, crisp, rng) for _ in range(BATCH)), strict=True))
        binary_cross_entropy_with_logits(net(x), (max_pool2d(ink, 4, 2, 1) > 0.2).float()).backward()
        optimizer.step()
        net.zero_grad()
    torch.save({name: weight.half() for name, weight in net.state_dict().items()}, out)


if __name__ == "__main__":
    tyro.cli(main)
