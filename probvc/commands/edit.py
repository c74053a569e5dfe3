"""`probvc edit RUN IMAGE --out FILE.png`."""

from pathlib import Path

import tyro
from PIL import Image

from probvc.commands.common import at_least, open_run, save_picture
from probvc.errors import InputError


def edit(
    run: str,
    image: Path,
    /,
    out: Path,
    object: int = 0,
    part: int | None = None,
    move: tuple[float, float] | None = None,
    color: tuple[float, float, float] | None = None,
    delete: bool = False,
    transplant: Path | None = None,
    from_object: int = 0,
    from_part: int = 0,
    device: str = "auto",
    swap: tuple[int, ...] | None = None,
    donor: Path | None = None,
    interpolate: int | None = None,
) -> None:
    """Change one node of an image (RICH) or some of its concepts (VCT), and draw the result at the image's own size.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d or vct-room.
        image: The image to edit.
        out: The picture to write.
        object: The object to change, counted from 0 as in scenes.jsonl.
        part: The part of that object to change; by default, the whole object.
        move: Move it right and down by so many of the image's pixels.
        color: Paint it in this red, green and blue, each from 0 to 1.
        delete: Remove it.
        transplant: Replace it with a node of this other image.
        from_object: The object to take from the other image.
        from_part: With --part, the part to take from that object.
        device: cpu, cuda, or auto for CUDA where there is one.
        swap: VCT: the concepts to take from the donor, counted from 0.
        donor: VCT: the image that gives concepts. Without --swap, draw each concept's swap, with its number.
        interpolate: VCT: draw a strip of so many pictures, from the image's concepts to the donor's.
    """
    nodes, concepts = bool(move or color or delete or transplant), (swap, donor, interpolate) != (None, None, None)
    if nodes == concepts:
        raise InputError("say what to do: --move, --color, --delete or --transplant for RICH, or else --donor for VCT")
    if concepts and donor is None:
        raise InputError("--swap and --interpolate need --donor, the image that gives its concepts")
    at_least(2, interpolate=interpolate)
    for path in filter(None, (image, transplant, donor)):
        if not path.is_file():
            raise InputError(f"{path} is not an image file")
        if out.exists() and out.samefile(path):
            raise InputError(f"--out would overwrite {path}; choose another")
    if donor is not None:
        save_picture(_swapped(run, image, donor, swap, interpolate, device), out)
        print(f"Wrote {out}")
        return
    from probvc import data
    from probvc.data.source import unletterbox
    from probvc.inference import Edit
    from probvc.plots.grids import to_picture

    loaded, chosen = open_run(run, device, rich="editing an object")
    size = loaded.config.model.image_size

    def parsed(source: data.Source) -> Edit:
        return Edit.of(loaded.model, loaded.guide, source.images([0])[0].to(chosen))

    source = data.load(image, size=size)
    scene = parsed(source)
    if transplant:
        other, other_part = parsed(data.load(transplant, size=size)), None if part is None else from_part
        scene = scene.transplant(object, part, donor=other, donor_object=from_object, donor_part=other_part)
    if move:
        scene = scene.move(object, part, by=[shift * size / max(source.shape(0)) for shift in move])
    if color:
        scene = scene.recolor(object, part, color=color)
    if delete:
        scene = scene.delete(object, part)
    save_picture(unletterbox(to_picture(scene.image()), *source.shape(0)), out)
    print(f"Wrote {out}")


def _swapped(
    run: str, image: Path, donor: Path, concepts: tuple[int, ...] | None, steps: int | None, device: str
) -> Image.Image:
    from probvc import data, inference, plots
    from probvc.data.source import unletterbox
    from probvc.plots.grids import to_picture

    loaded, chosen = open_run(run, device, vct="--donor")
    source, other = (data.load(path, size=loaded.config.model.image_size) for path in (image, donor))
    x, given = (each.images([0]).to(chosen) for each in (source, other))
    if steps is None and not concepts:
        return plots.swap_grid(loaded.guide, x, given)
    amounts = [1.0] if steps is None else [step / (steps - 1) for step in range(steps)]
    height, width = source.shape(0)
    strip = Image.new("RGB", (width * len(amounts), height))
    for place, amount in enumerate(amounts):
        (drawn,) = inference.swap(loaded.guide, x, given, concepts or range(len(loaded.guide.groups())), amount)
        strip.paste(unletterbox(to_picture(drawn), height, width), (place * width, 0))
    return strip


def main(args: list[str]) -> None:
    tyro.cli(edit, args=args, prog="probvc edit", config=(tyro.conf.FlagCreatePairsOff,))
