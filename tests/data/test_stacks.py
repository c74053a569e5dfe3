"""Channels, z-stacks and pixel sizes, and TIFFs as microscopes and their programs write them."""

import numpy as np
import pytest
import tifffile
from folders import LABELS, names, save
from PIL import Image
from wells import camera, discs

from probvc import InputError, data
from probvc.config import VAETraining

TZCYX = np.random.default_rng(0).integers(0, 4000, (2, 3, 2, 6, 7), np.uint16)
NAMES = {"Channel": {"Name": ["Actin", "DAPI"]}}


def write(path, values, axes, **options):
    metadata = {"axes": axes} | options.pop("metadata", {})
    tifffile.imwrite(path, values, metadata=metadata, **{"photometric": "minisblack"} | options)


def values_of(source):
    return np.stack([source.values(index)[..., 0] for index in range(len(source))])


WRITERS = {
    "ome": lambda path: write(path, TZCYX, "TZCYX", ome=True, metadata=NAMES),
    "ome, in another order": lambda path: write(path, TZCYX.swapaxes(0, 2), "CZTYX", ome=True, metadata=NAMES),
    "ome, packed": lambda path: write(path, TZCYX, "TZCYX", ome=True, metadata=NAMES, compression="zlib"),
    "imagej": lambda path: write(path, TZCYX, "TZCYX", imagej=True, metadata={"Labels": ["Actin", "DAPI"] * 6}),
    "imagej, huge": lambda path: write(path, TZCYX, "TZCYX", imagej=True, truncate=True, byteorder=">"),
    "tifffile": lambda path: write(path, TZCYX, "TZCYX"),
    "tifffile, interleaved": lambda path: write(path, np.moveaxis(TZCYX, 2, -1), "TZYXC", planarconfig="contig"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_hyperstack_gives_the_chosen_channel_and_projection_at_each_time(tmp_path, writer):
    WRITERS[writer](tmp_path / "a.tif")
    channel = "dapi" if "ome" in writer or writer == "imagej" else 2
    np.testing.assert_array_equal(values_of(data.load(tmp_path, channel=channel, z="max")), TZCYX[:, :, 1].max(1))
    np.testing.assert_allclose(values_of(data.load(tmp_path, channel=1, z="mean")), TZCYX[:, :, 0].mean(1))
    slices = data.load(tmp_path, channel=channel, z="each")
    assert names(slices) == [f"a.tif#{number}" for number in range(1, 7)]
    for index in range(6):
        origin = slices.origin(index)
        np.testing.assert_array_equal(slices.values(index)[..., 0], TZCYX[origin.frame, origin.z, 1])
    assert len(data.load(tmp_path, conventions=2)) == 12


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({}, r"2 channels \(1 Actin, 2 DAPI\); choose one with --channel"),
        ({"channel": "GFP"}, "no channel 'GFP'; --channel takes 1 Actin, 2 DAPI"),
        ({"channel": 0}, "no channel '0'"),
        ({"channel": 3}, "no channel '3'"),
        ({"channel": "DAPI"}, "z-stack of 3 slices.*--z max"),
        ({"channel": "DAPI", "z": "sum"}, "z must be one of"),
    ],
)
def test_an_open_choice_is_asked_for(tmp_path, choice, message):
    WRITERS["ome"](tmp_path / "a.tif")
    with pytest.raises(InputError, match=message):
        data.load(tmp_path, **choice)


def test_a_name_finds_its_channel_in_each_file_and_a_run_remembers_it(tmp_path):
    actin, dapi = TZCYX[0, 0]
    write(tmp_path / "a.ome.tif", np.stack([actin, dapi]), "CYX", metadata=NAMES)
    write(tmp_path / "b.ome.tif", np.stack([dapi, actin]), "CYX", metadata={"Channel": {"Name": ["DAPI", "Actin"]}})
    save(tmp_path / "c.png", dapi)
    write(tmp_path / "d.ome.tif", actin, "YX", metadata={"Channel": {"Name": "Actin"}})
    images = data.load_for(VAETraining(channel="DAPI"), tmp_path)
    assert (values_of(images) == dapi).all() and names(images) == ["a.ome.tif", "b.ome.tif", "c.png"]
    assert "no channel 'DAPI'" in images.unread["d.ome.tif"]


def test_a_colour_is_a_channel(tmp_path):
    save(tmp_path / "a.png", colours := TZCYX[0, :, 0].transpose(1, 2, 0).astype(np.uint8))
    for channel in "blue", "Blue", 3:
        assert (data.load(tmp_path, channel=channel).pixels(0) == colours[..., 2:]).all()
    with pytest.raises(InputError, match="1 red, 2 green, 3 blue"):
        data.load(tmp_path, channel="DAPI")


def test_pages_that_the_file_does_not_name_are_what_a_flag_says(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", planes := TZCYX[0, 0])
    np.testing.assert_array_equal(values_of(data.load(tmp_path)), planes)
    np.testing.assert_array_equal(values_of(data.load(tmp_path, channel=2)), planes[1:])
    np.testing.assert_array_equal(values_of(data.load(tmp_path, z="max")), planes.max(0, keepdims=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axis", [0, -1])
def test_four_planes_that_tifffile_wrote_as_rgba_are_four_channels(tmp_path, axis):
    planes = TZCYX[:, :2, 0].reshape(4, 6, 7)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(planes, 0, axis), photometric="rgb")
    with pytest.raises(InputError, match="4 channels"):
        data.load(tmp_path)
    np.testing.assert_array_equal(values_of(data.load(tmp_path, channel=4)), planes[3:])


def test_a_set_with_a_file_for_each_channel_is_one_image(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{at}" IFD="0" PlaneCount="1"><UUID FileName="{at}.ome.tif">urn:uuid:{at}</UUID></TiffData>'
        for at in (0, 1)
    )
    for at in 0, 1:
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{at}">'
            '<Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="7" SizeY="6" SizeC="2" SizeZ="1" '
            f'SizeT="1"><Channel Name="Actin"/><Channel Name="DAPI"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{at}.ome.tif", TZCYX[0, 0, at], description=xml, metadata=None)
    images = data.load(tmp_path, channel="DAPI")
    assert names(images) == ["1.ome.tif"] and (values_of(images) == TZCYX[0, 0, 1]).all()


def test_a_slides_levels_and_previews_are_not_images_but_pages_of_half_the_size_are(tmp_path):
    slide = np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8)
    aperio = {"description": "Aperio Image Library v12\n96x64|MPP = 0.25", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as file:
        file.write(slide, tile=(16, 16), **aperio)
        file.write(slide[::8, ::8], **aperio)
        file.write(slide[::2, ::2], tile=(16, 16), **aperio)
        file.write(slide[:9, :9], **aperio)
    save(tmp_path / "b.tif", slide, save_all=True, append_images=[Image.fromarray(slide[:32, :48])])
    images = data.load(tmp_path)
    assert names(images) == ["a.svs", "b.tif#1", "b.tif#2"] and (images.pixels(0) == slide).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_palettes_of_either_depth_are_turned_upright(tmp_path, dtype, orientation):
    colours = np.zeros((3, np.iinfo(dtype).max + 1), np.uint16)
    colours[:, 1:4] = 257 * np.array([[255, 0, 9], [0, 128, 9], [0, 0, 200]])
    stored = np.rot90(LABELS, {1: 0, 3: 2, 6: 1}[orientation]).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, colormap=colours, extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0), (colours.T // 257)[LABELS])


def test_a_turned_page_in_another_colour_space_is_not_scrambled(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    save(tmp_path / "a.tif", Image.fromarray(np.rot90(80 * LABELS)).convert("CMYK"), exif=exif)
    np.testing.assert_array_equal(data.load(tmp_path).pixels(0)[..., 0], 80 * LABELS)


def test_imagejs_tint_is_not_part_of_the_image(tmp_path):
    blue = np.outer([0, 0, 256], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", 80 * LABELS, imagej=True, colormap=blue)
    assert (data.load(tmp_path).pixels(0) == 80 * LABELS[..., None]).all()


def test_a_deep_image_with_white_at_zero_is_scaled_before_it_is_inverted(tmp_path):
    values = camera(discs()[0], 100, 3000, 20, np.uint16)
    for photometric in "minisblack", "miniswhite":
        tifffile.imwrite(tmp_path / f"{photometric}.tif", values, photometric=photometric)
    images = data.load(tmp_path)
    assert abs(images.images([0, 1]).sum(0) - 1).max() < 1e-5 and (values_of(images) == values).all()


@pytest.mark.parametrize(
    ("options", "area"),
    [
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "um"}}, 0.125),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "\\u00B5m"}}, 0.25),
        ({"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "nm"}}, 0.01),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.2}}, 0.1),
        ({"resolution": (20000, 20000), "resolutionunit": "CENTIMETER"}, 0.25),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
    ],
)
def test_pixel_sizes(tmp_path, options, area):
    tifffile.imwrite(tmp_path / "a.tif", LABELS, **options)
    assert data.load(tmp_path).origin(0).pixel_area == pytest.approx(area)
