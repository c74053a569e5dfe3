"""`tetris`: a stand-in for DeepMind's Tetrominoes (Kabra et al., 2019), with its sizes, shapes and colours."""

import itertools

import numpy as np
from numpy.typing import NDArray

from probvc.data.source import Pixels
from probvc.data.synthetic.generated import PaintedSource

_COLOURS = np.array([rgb for rgb in itertools.product((0, 1), repeat=3) if 0 < sum(rgb) < 3], np.uint8)
_TILE = np.array([[191, 255, 255, 255, 223], *[[127, 159, 159, 159, 191]] * 3, [95, 63, 63, 63, 127]], np.uint8)


def _pieces() -> list[NDArray[np.uint8]]:
    """The brightness of all 19 tetrominoes: the five free ones, in every distinct turn and reflection."""
    free = ["1111"], ["11", "11"], ["111", "010"], ["111", "100"], ["110", "011"]
    grids = (np.array([list(map(int, row)) for row in rows]) for rows in free)
    fixed = {
        tuple(map(tuple, np.rot90(side, turns))) for grid in grids for side in (grid, grid.T) for turns in range(4)
    }
    return [np.kron(np.array(cells, np.uint8), _TILE) for cells in sorted(fixed)]


PIECES = _pieces()


class Tetris(PaintedSource):
    """Three pieces on black. They may touch and may share a colour, but never overlap."""

    side = 35

    def __init__(self, split: str | None, size: int | None) -> None:
        super().__init__(split, size, counts=(3,))

    def scene(self, index: int) -> tuple[Pixels, NDArray[np.uint8]]:
        _, rng, count = self.begin(index)
        pixels, mask = np.zeros((self.side, self.side, 3), np.uint8), np.zeros((self.side, self.side), np.uint8)
        placed = 0
        while placed < count:
            shape, colour, down, across = rng.random(4).tolist()
            piece = PIECES[int(shape * len(PIECES))]
            height, width = piece.shape
            top, left = int(down * (self.side - height + 1)), int(across * (self.side - width + 1))
            box = np.s_[top : top + height, left : left + width]
            if not mask[box][piece > 0].any():
                placed += 1
                mask[box][piece > 0] = placed
                pixels[box] += piece[..., None] * _COLOURS[int(colour * len(_COLOURS))]
        return pixels, mask
