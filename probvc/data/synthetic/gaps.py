"""A test of grouping: the objects of `shapes2d` with gaps between their parts, each touching another object."""

import numpy as np

from probvc.data.synthetic.generated import SIDE
from probvc.data.synthetic.shapes2d import TYPES, Shapes2D
from probvc.data.synthetic.sprites import SPRITE, Sprite

_SHRINK, _STRETCH = 0.75, 1.3  # of the parts, and of their distances from their object's centre


class Gaps(Shapes2D):
    """A part's nearest neighbour is often another object's, so only the layouts say which parts belong together."""

    types = tuple(
        tuple(part._replace(centre=_STRETCH * part.centre, size=_SHRINK * part.size) for part in parts)
        for parts in TYPES
    )

    def place(self, sprites: list[Sprite], rng: np.random.Generator) -> list[tuple[int, int]] | None:
        """Put each object anywhere that it is wholly in view, and touches an earlier one without covering it."""
        from scipy import ndimage, signal  # slow to import, and every verb imports this module

        outside = np.pad(np.zeros((SIDE, SIDE), bool), SPRITE // 2, constant_values=True)
        filled = np.zeros_like(outside)
        places: list[tuple[int, int]] = []
        for sprite in sprites:
            # One correlation counts both: a pixel that is taken outweighs all that are beside one.
            ground = np.where(outside | filled, SPRITE**2, ndimage.binary_dilation(filled))
            met = signal.fftconvolve(ground, sprite.foreground[::-1, ::-1], "valid").round()
            if not len(free := np.argwhere((met < SPRITE**2) & (met >= bool(places)))):
                return None
            y, x = free[rng.integers(len(free))].tolist()
            filled[y : y + SPRITE, x : x + SPRITE] |= sprite.foreground
            places.append((x, y))
        return places
