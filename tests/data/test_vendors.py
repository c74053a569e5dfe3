"""Microscopes' own files. The CZIs are written by Zeiss's library, and the LIF to Leica's layout."""

import struct

import numpy as np
import pytest
from PIL import Image
from pylibCZIrw.czi import create_czi

from probvc import data
from probvc.errors import InputError

PLANES = np.random.default_rng(0).integers(0, 4096, (2, 2, 3, 20, 30), np.uint16)  # scenes, channels, slices


def write_czi(path, scenes=1):
    with create_czi(str(path)) as file:
        for scene, channel, z in np.ndindex(scenes, *PLANES.shape[1:3]):
            file.write(PLANES[scene, channel, z], (100 * scene, 0), {"C": channel, "Z": z}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=0.5e-6, scale_y=0.25e-6)


def write_lif(path):
    def text(words):
        return struct.pack("<BI", 0x2A, len(words)) + words.encode("utf-16-le")

    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
        f'Max="65535" Unit="" LUTName="{name}" IsLUTInverted="0" BytesInc="{at * PLANES[0, 0].nbytes}" BitInc="0"/>'
        for at, name in enumerate(["Blue", "Green"])
    )
    axes = "".join(
        f'<DimensionDescription DimID="{axis}" NumberOfElements="{length}" Origin="0" Length="{(length - 1) * metres}" '
        f'Unit="m" BytesInc="{stride}" BitInc="0"/>'
        for axis, length, metres, stride in [(1, 30, 0.5e-6, 2), (2, 20, 0.25e-6, 60), (3, 3, 1e-6, 1200)]
    )
    series = "".join(
        f'<Element Name="Series{at}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
        f"<Dimensions>{axes}</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{scene.nbytes}" MemoryBlockID="MemBlock_{at}"/><Children/></Element>'
        for at, scene in enumerate(PLANES)
    )
    root = f'<Element Name="project"><Data><Experiment/></Data><Children>{series}</Children></Element>'
    header = text(f'<LMSDataContainerHeader Version="2">{root}</LMSDataContainerHeader>')
    content = struct.pack("<II", 0x70, len(header)) + header
    for at, scene in enumerate(PLANES):
        block = struct.pack("<BQ", 0x2A, scene.nbytes) + text(f"MemBlock_{at}")
        content += struct.pack("<II", 0x70, len(block)) + block + scene.tobytes()
    path.write_bytes(content)


@pytest.mark.parametrize(("name", "write", "channel"), [("a.czi", write_czi, "gfp"), ("a.LIF", write_lif, 2)])
def test_scenes_channels_slices_and_the_pixel_size_are_read(tmp_path, name, write, channel):
    write(tmp_path / name)
    images = data.load(tmp_path / name, channel=channel, z="max")
    assert images.all_names() == (["a.czi"] if write is write_czi else ["a.LIF#1", "a.LIF#2"])
    for at, scene in enumerate(PLANES.max(2)[: len(images)]):
        assert (images.values(at)[..., 0] == scene[1]).all() and (list(images.channels(at).values()) == scene).all()
        assert images.origin(at).pixel_microns == pytest.approx((0.5, 0.25))


def test_scenes_that_bioio_would_pass_over_are_not_lost_in_silence(tmp_path):
    write_czi(tmp_path / "a.czi", scenes=2)
    with pytest.raises(InputError, match="all of its 2 scenes"):
        data.load(tmp_path, channel=1, z="max")


def test_a_colour_czi_is_read_as_red_green_and_blue(tmp_path):
    with create_czi(str(tmp_path / "a.czi")) as file:
        file.write(np.full((20, 30, 3), (10, 20, 30), np.uint8))  # blue first
    assert (data.load(tmp_path).pixels(0) == (30, 20, 10)).all()


def test_without_the_extra_its_name_is_given_and_installing_it_is_enough(tmp_path, monkeypatch):
    monkeypatch.setattr("probvc.data.cache.SMALL_BYTES", 1)
    write_czi(tmp_path / "a.czi")
    (tmp_path / "damaged.nd2").write_bytes(b"not from a microscope")
    Image.new("L", (8, 8)).save(tmp_path / "b.png")
    with monkeypatch.context() as without:
        without.setattr("probvc.data.formats.vendors.find_spec", lambda _: None)
        with pytest.raises(InputError, match=r"probvc\[microscopy\]"):
            data.load(tmp_path / "a.czi")
        assert "probvc[microscopy]" in data.load(tmp_path, channel=1, z="max").unread["a.czi"]
    images = data.load(tmp_path, channel=1, z="max")
    assert len(images) == 2 and "is no ND2 file" in images.unread["damaged.nd2"]
