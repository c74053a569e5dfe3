import math

import pytest
import torch
from pyro import poutine

import probvc
from probvc import InputError
from probvc.inference import Edit, generate, generate_objects, parse
from probvc.inference.latents import latents


@pytest.fixture
def pair(run, scenes):
    """Parses of two scenes that each hold one object: of two parts, and of three."""
    edits = []
    for parts in (2, 3):
        index = next(
            i
            for i in range(2000)
            for objects in [scenes.objects(i)]
            if [len(item["parts"]) for item in objects] == [parts] and all(40 < objects[0][axis] < 60 for axis in "xy")
        )
        edits.append(Edit.of(run.model, run.guide, scenes.images([index])[0]))
    return edits


def parts_of(run, edit):
    return [part for item in parse(run.guide, edit.image()[None])[0]["objects"] for part in item["parts"]]


@pytest.mark.parametrize("by", [(5, -3), (45, 40)])
def test_moving_an_object_shifts_its_pixels_even_into_another_cell(pair, by):
    moved = pair[0].move(0, by=by)
    torch.testing.assert_close(moved.image(), pair[0].image().roll(by[::-1], (1, 2)), atol=2e-3, rtol=0)
    assert not moved.delete(0).image().any()


def test_moving_a_part_leaves_its_sibling(pair):
    moved = pair[0].move(0, 1, by=(12, 9))
    torch.testing.assert_close(moved.delete(0, 1).image(), pair[0].delete(0, 1).image(), atol=0.05, rtol=0)
    expected = pair[0].delete(0, 0).image().roll((9, 12), (1, 2))
    torch.testing.assert_close(moved.delete(0, 0).image(), expected, atol=0.05, rtol=0)


def test_delete_and_recolor_touch_only_their_part(run, pair):
    before = parts_of(run, pair[1])
    remaining = pair[1].delete(0, 2).image()
    painted = pair[1].recolor(0, 2, color=(0, 1, 0)).image()
    for number, part in enumerate(before):
        at = (slice(None), int(part["y"]), int(part["x"]))
        assert remaining[at].tolist() == pytest.approx([0, 0, 0] if number == 2 else part["color"], abs=0.06)
        assert painted[at].tolist() == pytest.approx([0, 1, 0] if number == 2 else part["color"], abs=0.06)


def test_a_transplant_brings_its_parts_to_the_hosts_place(run, pair):
    host, donor = pair
    grafted = parts_of(run, host.transplant(0, donor=donor, donor_object=0))
    assert sorted(part["template"] for part in grafted) == sorted(part["template"] for part in parts_of(run, donor))
    assert sum(part["x"] for part in grafted) / 3 == pytest.approx(
        sum(part["x"] for part in parts_of(run, host)) / 2, abs=1.5
    )
    place, color = parts_of(run, host)[0], parts_of(run, donor)[1]["color"]
    image = host.transplant(0, 0, donor=donor, donor_object=0, donor_part=1).image()
    assert image[:, int(place["y"]), int(place["x"])].tolist() == pytest.approx(color, abs=0.06)


def test_impossible_edits_say_why(pair):
    for edit, message in [
        (lambda e: e.delete(1), "no object 1"),
        (lambda e: e.delete(0, 2), "no part 2"),
        (lambda e: e.recolor(0, color=(255, 0, 0)), "from 0 to 1"),
        (lambda e: e.move(0, by=(500, 0)), "beyond the reach"),
    ]:
        with pytest.raises(InputError, match=message):
            edit(pair[0])


def test_generated_objects_are_alone_and_centred_and_scenes_are_noiseless(run):
    objects = generate_objects(run.model, 16).nodes["object"]
    assert objects.pres.sum((1, 2)).tolist() == [1] * 16
    assert objects.frame[objects.pres > 0][:, [0, 1, 3]].abs().max() < 1e-5
    scenes = generate(run.model, 16)
    assert scenes.shape == (16, 3, 128, 128) and 0.02 < (scenes.amax(1) > 0).float().mean() < 0.3


@pytest.mark.parametrize("depth", [1, 3])
def test_trees_of_other_depths_are_edited_node_by_node(depth, monkeypatch):
    levels = {name: probvc.config.LevelConfig(size=0.25, overlap=3) for name in ("groups", "objects", "parts")}
    model = probvc.models.RICHModel(probvc.config.RICHConfig(image_size=32, width=4, depth=depth, **levels))
    found = latents(poutine.trace(model).get_trace(batch_size=1))
    found = {name: value.detach() * (not name.endswith(("pres", "pose", "ratio"))) for name, value in found.items()}
    for level, name in enumerate(model.config.levels, start=1):  # two branches, in the second and the last cell
        for cell in 1, 3:
            found[f"{name}_pres"][(0, *[cell] * level)] = 1
    monkeypatch.setattr("probvc.inference.rich.editing.latents", lambda *_: found)
    edit = Edit.of(model, probvc.guides.RICHGuide(model), torch.zeros(3, 32, 32))

    def places(edit):
        parts = edit.scene().nodes["part"]
        alive = math.prod(nodes.pres for nodes in edit.scene().nodes.values()) > 0
        return sorted((16 * parts.frame[alive][:, :2]).tolist(), key=lambda place: place[1])

    upper, lower = places(edit)
    assert places(edit.delete(0)) == [lower] and places(edit.delete(1, 0)) == [upper]
    for part in None, 0:
        moved = edit.move(1, part, by=(-3, 1))
        torch.testing.assert_close(places(moved), [upper, [lower[0] - 3, lower[1] + 1]], atol=0.01, rtol=0)
        torch.testing.assert_close(places(moved.delete(1)), [upper], atol=0.01, rtol=0)
    red = edit.recolor(0, color=(1, 0, 0)).delete(1)
    assert red.image()[0].max() > 0.7 > 0.2 > red.image()[1:].max()
    both = red.transplant(1, donor=red, donor_object=0).scene().nodes["part"].what
    assert torch.equal(both[(0, *[1] * depth)], both[(0, *[3] * depth)])
