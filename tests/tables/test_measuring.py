"""Measurements of drawn objects, given their true outlines."""

import math

import numpy as np
import pytest
from scipy.special import ellipe

from probvc.tables.measuring import Specimen, measure


def ellipse(long, short, degrees, pixel=(1, 1), side=120):
    y, x = (np.mgrid[:side, :side] - side / 2 + 0.3) * np.reshape(pixel[::-1], (2, 1, 1))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return (np.hypot((x * cos + y * sin) / long, (y * cos - x * sin) / short) <= 1).astype(np.int32)


@pytest.mark.parametrize(("long", "short", "degrees"), [(12, 7, 0), (14, 8, 30), (25, 10, 45), (30, 20, 77)])
@pytest.mark.parametrize(("dark", "bright"), [(2, 9), (100, 4000), (20_000, 65_000)])
def test_an_ellipse_is_measured_within_three_percent_at_any_brightness(long, short, degrees, dark, bright):
    labels = ellipse(long, short, degrees)
    slope = np.linspace(0.98, 1.02, 120)
    plane = np.where(labels, bright, dark * slope).round().astype(np.uint16)
    (row,) = measure(Specimen(plane[..., None], {"GFP": plane}, (0.5, 0.5)), labels, 1)
    area, eccentricity = math.pi * long * short, math.sqrt(1 - (short / long) ** 2)
    lengths = {"perimeter": 4 * long * ellipe(eccentricity**2), "major_axis": 2 * long, "minor_axis": 2 * short}
    truth = lengths | {f"{name}_um": length / 2 for name, length in lengths.items()}
    truth |= {"area": area, "area_um2": area / 4, "eccentricity": eccentricity, "mean_intensity": bright}
    truth |= {"mean_intensity_GFP": bright, "sum_intensity_GFP": bright * area, "background_intensity_GFP": dark}
    assert row == pytest.approx(truth, rel=0.03)


def test_pixels_that_are_not_square_give_the_true_axes_and_no_perimeter():
    labels = ellipse(10, 6, 20, pixel=(0.2, 0.5))
    (row,) = measure(Specimen(labels[..., None], {}, (0.2, 0.5)), labels, 1)
    found = [row[key] for key in ("area_um2", "major_axis_um", "minor_axis_um", "eccentricity")]
    assert found == pytest.approx([math.pi * 60, 20, 12, 0.8], rel=0.03) and row["perimeter_um"] is None


def test_neighbours_are_no_background_even_if_they_are_not_reported():
    own = ellipse(10, 10, 0)
    around = (ellipse(40, 40, 0) > own) & (np.arange(120) < 68)
    plane = np.where(around, 900, np.where(own, 500, 30))
    for labels, left_out in (own + 2 * around, None), (own, around):
        row = next(measure(Specimen(plane[..., None], {"1": plane}, None, left_out), labels, 1))
        assert row["background_intensity_1"] == 30


def test_a_hidden_object_has_no_measurements_and_an_enclosed_one_no_background():
    ones = np.ones((9, 9), np.int32)
    whole, hidden = measure(Specimen(ones[..., None], {"1": ones}), ones, 2)
    assert hidden == {"area": 0} and whole["background_intensity_1"] is None and whole["sum_intensity_1"] == 81
