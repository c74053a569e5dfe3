"""`probvc edit RUN IMAGE --out FILE.png`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro
from PIL import Image

from probvc import outputs
from probvc.commands.common import at_least, open_run
from probvc.config.presets import model_name
from probvc.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from probvc.training.run import Run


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
    """Replace files that probvc did not write."""

    def __post_init__(self) -> None:
        nodes = bool(self.move or self.color or self.delete or self.transplant or self.add)
        concepts = (self.swap, self.donor, self.interpolate, self.text) != (None,) * 4
        if nodes == concepts:
            raise InputError(
                "say what to do: --move, --color, --delete, --transplant or --add for an object, or else --donor or "
                "--text for VCT's concepts"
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
    """Carries out a request, in the way of the run's model."""

    def __init__(self, request: Request, run: Run) -> None:
        from probvc import data

        self.request, self.run, self.size = request, run, run.config.model.image_size
        self.padded = run.config.model.input_size is not None
        self.shape = data.load_for(run.config, request.image).shape(0)
        self.x = self._read(request.image)

    def tree(self) -> Image.Image:
        from probvc.inference import Edit

        request, run = self.request, self.run
        if request.add:
            raise InputError("--add needs a VCT run with masks; with RICH, use --transplant")
        scene, node = Edit.of(run.model, run.guide, self.x[0]), (request.object, request.part)
        if request.transplant:
            other = Edit.of(run.model, run.guide, self._read(request.transplant)[0])
            part = None if request.part is None else request.from_part
            scene = scene.transplant(*node, donor=other, donor_object=request.from_object, donor_part=part)
        if request.move:
            zoom = self.size / max(self.shape) if self.padded else 1
            scene = scene.move(*node, by=[shift * zoom for shift in request.move])
        if request.color:
            scene = scene.recolor(*node, color=request.color)
        if request.delete:
            scene = scene.delete(*node)
        return self._strip(scene.image()[None])

    def tokens(self) -> Image.Image:
        import torch

        request, guide = self.request, self.run.guide
        if request.color or request.part is not None:
            raise InputError("--color and --part need a RICH run; a token has no parts, and no colour of its own")
        for flag, number in ("--object", request.object), ("--from-object", request.from_object):
            if not 0 <= number < len(guide.groups()):
                raise InputError(f"{flag} is {number}, but this run has {len(guide.groups())} tokens, counted from 0")
        tokens = list(guide.encode(self.x)[0].clone())
        if request.transplant:  # its appearance, in this object's place
            tokens[request.object][2:] = guide.encode(self._read(request.transplant))[0, request.from_object, 2:]
        if request.move:
            tokens[request.object][:2] += self.x.new_tensor(request.move) * 2 / max(self.shape)
        if request.delete:
            del tokens[request.object]
        if request.add:
            tokens.append(guide.encode(self._read(request.add))[0, request.from_object])
        scene = torch.stack(tokens) if tokens else self.x.new_zeros(0, self.run.config.model.token_width)
        return self._strip(self.run.model.decode(scene[None]))

    def concepts(self) -> Image.Image:
        import torch

        from probvc import inference, memory, plots

        request, guide, steps = self.request, self.run.guide, self.request.interpolate
        if request.text is not None:
            return self._strip(inference.edit_by_text(guide, self.x, request.text, request.swap or None))
        assert request.donor is not None
        donor = self._read(request.donor)
        if steps is None and not request.swap:
            return plots.swap_grid(guide, self.x, donor)
        memory.require((steps or 1) * (24 * self.size**2 + 4 * self.shape[0] * self.shape[1]), f"--interpolate {steps}")
        amounts = [1.0] if steps is None else [step / (steps - 1) for step in range(steps)]
        chosen = request.swap or range(len(guide.groups()))
        return self._strip(torch.cat([inference.swap(guide, self.x, donor, chosen, amount) for amount in amounts]))

    def _read(self, path: Path) -> Tensor:
        from probvc import data

        return data.load_for(self.run.config, path).images([0], next(self.run.guide.parameters()).device)

    def _strip(self, images: Tensor) -> Image.Image:
        from probvc.data.source import unletterbox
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

    if request.donor or request.text is not None:
        run, _ = open_run(request.run, request.device, vct="--donor" if request.donor else "--text")
        method = Editor.concepts
    else:
        run, _ = open_run(request.run, request.device, rich="editing an object", unless="vct-masks")
        method = Editor.tokens if model_name(run.config) == "vct-masks" else Editor.tree
    with torch.no_grad(), outputs.writing_file(request.out, "edit", request.overwrite) as output:
        output.save(method(Editor(request, run)), request.out.name)
    print(f"Wrote {request.out}")
