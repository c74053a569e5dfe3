"""How tiles alone fare on a 2,048 x 2,048 montage of the nuclei's test images, with the search for joins switched off.

python benchmarks/real/tiles.py RUN data/nuclei
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from centres import score

import probvc
from probvc.inference.rich.parsing import parse_pixels

SIDE, ACROSS = 256, 8


def main(name, folder):
    guide, images = probvc.load(name).guide, probvc.data.load(Path(folder, "test"))
    pieces = np.stack([images.pixels(index) for index in range(ACROSS**2)]) / np.float32(255)
    levelled = pieces - np.quantile(pieces, 0.2, (1, 2), keepdims=True).astype(np.float32) + 0.03

    def montage(pieces):
        return pieces.reshape(ACROSS, ACROSS, SIDE, SIDE, 3).swapaxes(1, 2).reshape(ACROSS * SIDE, -1, 3)

    def show(label, centres):
        figures = score(centres, Path(folder, "test.json"))
        print(f"{label}: {sum(map(len, centres.values()))} objects, F1 {figures['f1']:.3f}")

    apart = (parse_pixels(guide, each)[0]["objects"] for each in pieces)
    show("apart", {images.name(at): [(each["x"], each["y"]) for each in own] for at, own in enumerate(apart)})
    wave = np.sin(np.arange(ACROSS * SIDE, dtype=np.float32) * (2 * np.pi / (3 * SIDE)))
    wholes = {
        "backgrounds brought to one level": montage(levelled),
        "and then under uneven light": montage(levelled) + 0.1 * (1 + np.outer(wave, wave))[..., None],
        "as they are, with steps between them": montage(pieces),
    }
    for label, pixels in wholes.items():
        with patch("probvc.inference.rich.tiled.mosaic.strips", lambda pixels, _: [slice(0, len(pixels))]):
            found = parse_pixels(guide, pixels.clip(0, 1))[0]["objects"]
        centres = {images.name(at): [] for at in range(ACROSS**2)}
        for each in found:
            (column, x), (row, y) = (divmod(min(each[axis], ACROSS * SIDE - 1e-3), SIDE) for axis in "xy")
            centres[images.name(int(row * ACROSS + column))].append((x, y))
        show(label, centres)


if __name__ == "__main__":
    main(*sys.argv[1:])
