"""`probvc edit RUN IMAGE --out FILE.png`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from PIL import Image

from probvc import data, outputs
from probvc.commands import inputs
from probvc.commands.common import at_least, having, open_run
from probvc.config.registry import row_of
from probvc.data.source import unletterbox
from probvc.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from probvc.runs.run import AnyRun


@dataclass(frozen=True)
class Request:
    """Change one object of an image or some of its concepts, and draw the result at the image's own size."""

    run: tyro.conf.Positional[str]
    """A run folder, or shipped weights such as rich-shapes2d, vct-room or vct-tetris."""
    image: tyro.conf.Positional[Path]
    """The image to edit."""
    out: Path
    """The picture to write."""
    object: int = 0
    """The object to change, counted from 0 as in the scenes.jsonl of `probvc parse`."""
    part: int | None = None
    """RICH: the part of that object to change; by default, the whole object."""
    move: tuple[float, float] | None = None
    """Move it right and down by so many of the image's pixels."""
    color: tuple[float, float, float] | None = None
    """RICH: paint it in this red, green and blue, each from 0 to 1."""
    delete: bool = False
    """Remove it."""
    transplant: Path | None = None
    """Replace it with a node of this other image."""
    add: Path | None = None
    """VCT with masks: add an object of this other image, where it lies there."""
    from_object: int = 0
    """The object to take from the other image."""
    from_part: int = 0
    """With --part, the part to take from that object."""
    device: str = "auto"
    """cpu, cuda, or auto for CUDA where there is one."""
    swap: tuple[int, ...] | None = None
    """VCT: the concepts (or objects) to take from the donor or the text, counted from 0."""
    donor: Path | None = None
    """VCT: the image that gives concepts. Without --swap, draw each concept's swap, with its number."""
    interpolate: int | None = None
    """VCT: draw a strip of so many pictures, from the image's concepts to the donor's."""
    text: str | None = None
    """VCT with a CLIP-style encoder: what the image should show, such as "a red floor"."""
    overwrite: bool = False
    """Replace what is in --out, even a result of another run or of other images, or a file of yours."""
    traverse: bool = False
    """VCT or a beta-VAE: draw a row for each concept, as it alone varies."""
    data: str | None = None
    """With --traverse, the images whose values each concept runs through; by default, the run's own."""

    def __post_init__(self) -> None:
        nodes = bool(self.move or self.color or self.delete or self.transplant or self.add)
        concepts = (self.swap, self.donor, self.interpolate, self.text) != (None,) * 4
        if self.traverse and (nodes or concepts):
            raise InputError("--traverse varies every concept in turn, and goes with no other edit")
        if self.data is not None and not self.traverse:
            raise InputError("--data needs --traverse")
        if nodes == concepts and not self.traverse:
            raise InputError(
                "say what to do: --move, --color, --delete, --transplant or --add for an object, or else --donor, "
                "--text or --traverse for VCT's concepts"
            )
        if self.text is not None and (self.donor, self.interpolate) != (None, None):
            raise InputError("--text takes the place of --donor, and cannot be interpolated")
        if concepts and self.donor is None and self.text is None:
            raise InputError("--swap and --interpolate need --donor, the image that gives its concepts")
        at_least(2, interpolate=self.interpolate)
        for path in filter(None, (self.image, self.transplant, self.add, self.donor)):
            if not path.is_file():
                raise InputError(f"{path} is not an image file")
            if not self.overwrite and self.out.exists() and self.out.samefile(path):
                raise InputError(f"--out would overwrite {path}; choose another, or pass --overwrite")


class Editor:
    """A request's image at the size that the model takes, and the way back to its own."""

    def __init__(self, request: Request, run: AnyRun) -> None:

        self.request, self.run, self.size = request, run, run.config.model.image_size
        self.padded = run.config.model.input_size is not None
        self.shape = data.load_for(run.config, request.image).shape(0)
        self.x = self.read(request.image)

    def read(self, path: Path) -> Tensor:

        return data.load_for(self.run.config, path).images([0], self.run.device)

    def strip(self, images: Tensor) -> Image.Image:
        from probvc.plots.grids import to_picture

        height, width = self.shape
        strip = Image.new("RGB", (width * len(images), height))
        for place, image in enumerate(images):
            picture = to_picture(image)
            strip.paste(unletterbox(picture, height, width) if self.padded else picture, (place * width, 0))
        return strip


def main(args: list[str]) -> None:
    request = tyro.cli(Request, args=args, prog="probvc edit", config=(tyro.conf.FlagCreatePairsOff,))
    import torch

    row = row_of((run := open_run(request.run, request.device)).config)
    method, need = row.edit_object, "editing an object needs a rich run"
    if request.donor or request.text is not None or request.traverse:
        flag = "--traverse" if request.traverse else "--donor" if request.donor else "--text"
        method, need = row.edit_concepts, f"{flag} needs a vct run or a beta-vae"
    method = having(method, need, request.run, run.config)
    made_from = inputs.of_run(request.run)
    for path in filter(None, (request.image, request.transplant, request.add, request.donor)):
        made_from |= inputs.of_images(data.load_for(run.config, path), 1)
    with torch.no_grad(), outputs.writing_file(request.out, "edit", request.overwrite, made_from) as output:
        output.save(method(run.guide, Editor(request, run)), request.out.name)
    print(f"Wrote {request.out}")
