"""Drawn images of wells with a known number of round cells, as a camera would record them, and their tables."""

import csv
import functools

import numpy as np


@functools.cache
def discs(seed=0, count=20, radius=9, shape=(256, 256)):
    """Well separated discs, from 0 to 1, and their centres. Each is at half of its brightness at `radius`."""
    random, centres = np.random.default_rng(seed), []
    while len(centres) < count:
        x, y = (random.uniform(radius + 6, side - radius - 6) for side in shape[::-1])
        if all(np.hypot(x - a, y - b) > 2 * radius + 8 for a, b in centres):
            centres.append((x, y))
    rows, columns = np.mgrid[: shape[0], : shape[1]] + 0.5
    profiles = (np.clip((radius - np.hypot(columns - x, rows - y)) / 2 + 0.5, 0, 1) for x, y in centres)
    return sum((random.uniform(0.8, 1) * each for each in profiles), np.zeros(shape)), centres


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def camera(light, dark=10, gain=120, noise=2, dtype=np.uint8, seed=0):
    values = dark + gain * light + np.random.default_rng(seed).normal(0, noise, light.shape)
    return values.clip(0, np.iinfo(dtype).max).round().astype(dtype)
