"""Drawn scenes of things among stuff, with every look chosen at random. The figure tokenizer starts from these.

A thing is a blob, a polygon, a rod, a worm or a leaf. Stuff is texture, lines, lettering, and rims far larger than any
thing. No photograph is used.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

SIDE = 192
_WIDTHS = 9, 80  # of a scene's usual thing, in pixels

Plane = NDArray[np.float32]
Outline = Callable[[Plane, Plane], Plane]
"""From points in a thing's own frame, in which it is about 2 long, how far inside it they lie."""


def scene(rng: np.random.Generator, lettering: bool = True) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """An image [SIDE, SIDE, 3], and the number from 1 of the thing that shows in each pixel, or 0."""
    width, contrast = _log_uniform(rng, *_WIDTHS), _log_uniform(rng, 0.1, 0.7)
    image, labels = _stuff(rng, width, contrast, lettering), np.zeros((SIDE, SIDE), np.int32)
    for _ in range(rng.choice(3, p=[0.03, 0.8, 0.17])):
        own, depth, looks = _arrangement(rng, width, sparse=bool(labels.any()))
        image = _painted(rng, image, own, depth, looks, width, contrast)
        labels = np.where(own > 0, own + labels.max(), labels)
        width = float(np.clip(width * rng.lognormal(0, 0.5), *_WIDTHS))
    image = ndimage.gaussian_filter(image, (*[_log_uniform(rng, 0.4, 0.7 + width / 35)] * 2, 0))
    grain = _texture(rng, _log_uniform(rng, 1, 4))[..., None] * _log_uniform(rng, 0.01, 0.25) * contrast
    image = image[..., [0, 0, 0]] if rng.random() < 0.35 else image
    low, high = min(0.0, float(image.min())), max(1.0, float(image.max()))
    return (255 * ((image + grain - low) / (high - low)).clip(0, 1)).round().astype(np.uint8), labels


def _stuff(rng: np.random.Generator, width: float, contrast: float, lettering: bool) -> Plane:
    image = (rng.uniform(0.05, 0.95) + 0.1 * rng.normal(size=3)) * np.ones((SIDE, SIDE, 1))
    image = image + _texture(rng, 150)[..., None] * _tint(rng) * contrast * rng.uniform(0, 0.6)
    for _ in range(rng.choice(5, p=[0.3, 0.15, 0.2, 0.2, 0.15])):
        plane, kind = _texture(rng, width * _log_uniform(rng, 0.1, 2.5), rough=True), rng.integers(4)
        plane = [plane, np.tanh(3 * plane - rng.uniform(0, 3)), 2 * np.exp(-12 * plane**2), np.abs(plane)][kind]
        image = image + (plane - plane.mean())[..., None] * _tint(rng) * contrast * _log_uniform(rng, 0.05, 0.45)
    picture = Image.new("L", (SIDE, SIDE))
    pen = ImageDraw.Draw(picture)
    if rng.random() < 0.3:  # a dish, a well or a pot
        radius, (x, y) = _log_uniform(rng, 130, 1500), rng.uniform(0, SIDE, 2)
        across, down = np.mgrid[:SIDE, :SIDE] - (np.array([x, y]) + radius * _direction(rng))[:, None, None]
        beyond = np.hypot(across, down) - radius + np.cumsum(rng.uniform(2, 25, rng.integers(1, 5)))[:, None, None]
        for step in np.tanh(beyond / _log_uniform(rng, 0.5, 6)):
            image = image + step[..., None] * _tint(rng) * rng.uniform(0.03, 0.25)
    if rng.random() < 0.2:  # twigs and scratches
        for _ in range(rng.integers(1, 6)):
            middle, reach = rng.uniform(0, SIDE, 2), 2 * SIDE * _direction(rng)
            ends = middle - reach, middle, middle + reach + rng.normal(0, 80, 2)
            pen.line(np.ravel(ends).tolist(), int(rng.integers(100, 256)), round(_log_uniform(rng, 1, 9)))
    if lettering and rng.random() < 0.15:  # with a scale bar
        height, (x, y) = _log_uniform(rng, 10, 60), rng.uniform(-20, SIDE - 30, 2)
        text = "".join(rng.choice(list("0123456789 nmumkVXTSAabcde()."), rng.integers(2, 10)))
        pen.text(
            (x, y), text, 255, ImageFont.load_default(height), stroke_width=int(rng.integers(1 + int(height) // 15))
        )
        pen.rectangle((x, y + 1.3 * height, x + rng.uniform(2, 8) * height, y + rng.uniform(1.4, 1.6) * height), 255)
    ink = np.asarray(picture)[..., None] / 255
    return (image + ink * _tint(rng) * rng.uniform(0.1, 0.7)).astype(np.float32)


def _arrangement(rng: np.random.Generator, width: float, sparse: bool) -> tuple[NDArray[np.int32], Plane, Plane]:
    """Things of one kind: each pixel's label and depth inside its thing, and each thing's x, y, radius and depth."""
    family = rng.choice(5, p=[0.6, 0.08, 0.08, 0.13, 0.11])
    outline, is_round = [_blobs, _polygons, _rods, _worms, _leaves][family](rng), family < 2
    width = width if is_round else min(max(1.4 * width, 20 if family == 2 else 36), 110)
    spread, clustered, crowding = rng.uniform(0.03, 0.5), rng.choice([0, 0.5, 0.9]), _log_uniform(rng, 0.03, 0.4)
    squeezed = is_round and rng.random() < 0.5  # things that press on each other, rather than lie on top
    packed = not sparse and family != 3 and rng.random() < 0.25
    tries = (SIDE / width) ** 2 * (8 if packed else _log_uniform(rng, 0.05, 0.5 if sparse else 2.5))
    labels, (depth, second) = np.zeros((SIDE, SIDE), np.int32), np.full((2, SIDE, SIDE), -9, np.float32)
    things, turn = [[0.0, 0.0, 1.0, 1.0]], rng.uniform(0, 7)
    for _ in range(min(900, 1 + round(tries))):
        radius, centre = np.clip(width / 2 * rng.lognormal(0, spread), 3.5, 65), rng.uniform(-5, SIDE + 5, 2)
        if len(things) > 1 and rng.random() < clustered:
            *near, other, _ = things[rng.integers(1, len(things))]
            centre = near + _direction(rng) * (radius + other) * rng.uniform(0.75 if is_round else 0.25, 1.05)
        (left, top), (right, bottom) = np.clip([centre - 1.5 * radius, centre + 1.5 * radius + 2], 0, SIDE).astype(int)
        if min(right - left, bottom - top) < 3 or labels[(top + bottom) // 2, (left + right) // 2]:
            continue
        window, turn = np.s_[top:bottom, left:right], turn + rng.normal(0, rng.choice([0.2, 3]))
        y, x = (
            (each - at).astype(np.float32) / float(radius)
            for each, at in zip(np.ogrid[window], centre[::-1], strict=True)
        )
        cos, sin = math.cos(turn), math.sin(turn)
        own = radius * outline()(cos * x + sin * y, cos * y - sin * x)
        if (own > 0).sum() < 12 or (labels[window][own > 0] > 0).mean() > crowding:
            continue
        wins = own > (depth[window] if squeezed else np.minimum(depth[window], 0))
        if squeezed:
            second[window] = np.maximum(second[window], np.minimum(own, depth[window]))
        depth[window][wins], labels[window][wins & (own > 0)] = own[wins], len(things)
        things.append([*centre, radius, own.max()])
    return labels, np.minimum(depth, (depth - second) / 2), np.array(things, np.float32)


def _painted(
    rng: np.random.Generator,
    image: Plane,
    labels: NDArray[np.int32],
    depth: Plane,
    things: Plane,
    width: float,
    contrast: float,
) -> Plane:
    """`image`, with the things on it. They share a tint and a shading, from which each strays a little."""
    x, y, radius, deepest = np.moveaxis(things[labels], -1, 0)
    inward, tint = (depth / deepest).clip(0, 1), _tint(rng)

    def each(spread: float) -> Plane:
        return rng.lognormal(0, spread, len(things)).astype(np.float32)[labels]

    def accent(strength: float) -> Plane:
        return (rng.choice([-1, 1]) * tint if rng.random() < 0.7 else _tint(rng)) * strength

    body = rng.choice([0.15, 1], p=[0.12, 0.88])  # a thing may show by its rim alone
    dome = 1 - rng.choice([0, 0.5, 0.9]) * (1 - np.sqrt(inward * (2 - inward)))
    paint = (body * dome)[..., None] * tint
    if body < 1 or rng.random() < 0.45:  # a rim
        paint = paint + np.exp(-((depth / _log_uniform(rng, 1, 1 + width / 10)) ** 2))[..., None] * accent(
            rng.uniform(0.7 if body < 1 else 0.2, 1.1)
        )
    if rng.random() < 0.3:  # a hollow, or a pale middle
        wall = rng.uniform(0.25, 0.6) * each(0.15) + 0.08 * _texture(rng, width / 3)
        hollow = 0.5 + 0.5 * np.tanh((inward - wall) / _log_uniform(rng, 0.03, 0.3))
        paint = paint - hollow[..., None] * tint * rng.uniform(0.3, 1.5)
    down, across = (np.mgrid[:SIDE, :SIDE] - np.stack([y, x])) / radius
    if rng.random() < 0.4:  # light from one side, and a highlight
        right, below = _direction(rng)
        shine = np.exp(-((across - 0.4 * right) ** 2 + (down - 0.4 * below) ** 2) / _log_uniform(rng, 0.02, 0.4))
        paint = paint + (rng.uniform(0, 0.6) * (right * across + below * down) + rng.uniform(0, 0.8) * shine)[..., None]
    for _ in range(rng.integers(3)):
        plane = _texture(rng, width * _log_uniform(rng, 0.08, 0.5), rough=True)
        paint = paint + plane[..., None] * accent(_log_uniform(rng, 0.05, 0.45))
    paint = paint * each(rng.uniform(0, 0.4))[..., None]
    paint = paint + rng.normal(0, _log_uniform(rng, 0.01, 0.2), (len(things), 3))[labels]

    cover = ((depth + 0.3).clip(0, 1) * (labels > 0))[..., None]
    if rng.random() < 0.3:  # a shadow or a glow
        halo = ndimage.gaussian_filter(cover[..., 0], width * rng.uniform(0.04, 0.25))
        halo = ndimage.shift(halo, rng.choice([0, 0.12]) * width * _direction(rng), order=0, mode="nearest")
        image = image + halo[..., None] * accent(rng.uniform(0.1, 0.6)) * contrast
    ground = image + rng.choice([0.4, 1]) * (ndimage.uniform_filter(image, (61, 61, 0)) - image)
    return (image + cover * (ground + contrast * paint - image)).astype(np.float32)


def _blobs(rng: np.random.Generator) -> Callable[[], Outline]:
    long, lumpy, bent = _log_uniform(rng, 0.02, 0.5), _log_uniform(rng, 0.005, 0.09), rng.choice([0, 0, 0.25])

    def one() -> Outline:
        stretch, bend = math.exp(min(0.6, abs(rng.normal(0, long)))), rng.normal(0, bent)
        waves = [(order, rng.normal(0, lumpy * (3 / order)), rng.uniform(0, 7)) for order in (2, 3, 4, 5, 7)]

        def inside(x: Plane, y: Plane) -> Plane:
            x, y = x / min(stretch, 1.25), (y + bend * x**2) * stretch**2 / min(stretch, 1.25)
            angle = np.arctan2(y, x)
            reach = 1 + sum(size * np.cos(order * angle + phase) for order, size, phase in waves)
            return (1 - np.hypot(x, y) / np.clip(reach, 0.5, 1.2)) / stretch

        return inside

    return one


def _polygons(rng: np.random.Generator) -> Callable[[], Outline]:
    corners, uneven = rng.choice([3, 4, 4, 5, 6, 6]), rng.uniform(0, 0.2)

    def one() -> Outline:
        angles = 2 * np.pi * (np.arange(corners) + rng.normal(0, uneven / 2, corners)) / corners
        sides = list(zip(np.cos(angles), np.sin(angles), 0.85 * rng.lognormal(0, uneven, corners), strict=True))
        return lambda x, y: np.min([1.25 - np.hypot(x, y), *(far - a * x - b * y for a, b, far in sides)], 0)

    return one


def _rods(rng: np.random.Generator) -> Callable[[], Outline]:
    usual = rng.uniform(0.2, 0.55)

    def one() -> Outline:
        breadth = usual * rng.lognormal(0, 0.1)
        return lambda x, y: breadth - np.hypot((np.abs(x) - 1 + breadth).clip(0), y)

    return one


def _worms(rng: np.random.Generator) -> Callable[[], Outline]:
    breadth, curl, along = rng.uniform(0.07, 0.17), _log_uniform(rng, 0.15, 1.5), np.linspace(-1, 1, 32)

    def one() -> Outline:
        heading = curl * (rng.normal() * along + 0.6 * rng.normal() * np.cos(3 * along + rng.uniform(0, 7)))
        spine = np.cumsum(np.exp(1j * heading)) * 2.4 / len(along)
        return _along(spine - spine.mean(), breadth * (1 - 0.7 * along**4))

    return one


def _leaves(rng: np.random.Generator) -> Callable[[], Outline]:
    breadth, stalk, along = rng.uniform(0.3, 0.6), rng.uniform(0, 0.9), np.linspace(-1, 1, 24)

    def one() -> Outline:
        start = -1 + stalk * rng.uniform(0.3, 1.2)
        blade = breadth * rng.lognormal(0, 0.15) * np.sin(np.pi * ((along - start) / (1.15 - start)).clip(0, 1))
        return _along(along + 1j * rng.normal(0, 0.12) * along**2, np.maximum(blade, 0.06))

    return one


def _along(spine: NDArray[np.complex128], radii: NDArray[np.float64]) -> Outline:
    """The union of discs about the points of a `spine`."""
    points, sizes = spine.astype(np.complex64)[:, None, None], radii.astype(np.float32)[:, None, None]
    return lambda x, y: (sizes - np.abs(x + 1j * y - points)).max(0)


def _texture(rng: np.random.Generator, grain: float, rough: bool = False) -> Plane:
    """Noise of unit variance that changes over about `grain` pixels. A `rough` one has finer waves too, and streaks."""
    down, across = np.fft.fftfreq(SIDE)[:, None], np.fft.rfftfreq(SIDE)
    (cos, sin), stretch = _direction(rng), rng.choice([1, 1, 2, 5]) if rough else 1
    waves = np.hypot(stretch * (cos * across + sin * down), cos * down - sin * across) * 2 * grain
    spectrum = (1 + waves**2) ** -rng.uniform(0.7, 1.6) if rough else np.exp(-(waves**2))
    spectrum[0, 0] = 0
    plane = np.fft.irfft2(spectrum * np.fft.rfft2(rng.standard_normal((SIDE, SIDE), np.float32)))
    return (plane / (plane.std() + 1e-12)).astype(np.float32)


def _tint(rng: np.random.Generator) -> Plane:
    """A difference of colour, of about the length of white's. Most are nearly grey."""
    colour = rng.choice([-1, 1]) + rng.normal(0, rng.choice([0.1, 0.4, 1.5]), 3)
    return (colour * math.sqrt(3) / np.linalg.norm(colour)).astype(np.float32)


def _direction(rng: np.random.Generator) -> NDArray[np.float64]:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([math.cos(angle), math.sin(angle)])


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
