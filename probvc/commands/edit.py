"""`probvc edit RUN IMAGE --out FILE.png`."""

from pathlib import Path

import tyro

from probvc.commands.common import open_run, save_picture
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
) -> None:
    """Parse an image, change one of its nodes, and render the result at the image's own size.

    Args:
        run: A RICH run folder, or shipped weights such as rich-shapes2d.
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
    """
    if not (move or color or delete or transplant):
        raise InputError("say what to do: --move, --color, --delete or --transplant")
    for path in filter(None, (image, transplant)):
        if not path.is_file():
            raise InputError(f"{path} is not an image file")
        if out.exists() and out.samefile(path):
            raise InputError(f"--out would overwrite {path}; choose another")
    from probvc import data
    from probvc.data.source import unletterbox
    from probvc.inference import Edit
    from probvc.plots.grids import to_picture

    loaded, chosen = open_run(run, device, rich_for="edit")
    size = loaded.config.model.image_size

    def parsed(source: data.Source) -> Edit:
        return Edit.of(loaded.model, loaded.guide, source.images([0])[0].to(chosen))

    source = data.load(image, size=size)
    scene = parsed(source)
    if transplant:
        donor, donor_part = parsed(data.load(transplant, size=size)), None if part is None else from_part
        scene = scene.transplant(object, part, donor=donor, donor_object=from_object, donor_part=donor_part)
    if move:
        scene = scene.move(object, part, by=[shift * size / max(source.shape(0)) for shift in move])
    if color:
        scene = scene.recolor(object, part, color=color)
    if delete:
        scene = scene.delete(object, part)
    save_picture(unletterbox(to_picture(scene.image()), *source.shape(0)), out)
    print(f"Wrote {out}")


def main(args: list[str]) -> None:
    tyro.cli(edit, args=args, prog="probvc edit", config=(tyro.conf.FlagCreatePairsOff,))
