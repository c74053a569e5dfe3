"""`probvc teach RUN SOURCE --labels PATH --out RUN2`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import cast

from probvc import data
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, at_least, guide_of, open_run, print_table
from probvc.config import RICHTraining
from probvc.data.notes import counted
from probvc.errors import InputError

_POOR_F1 = 0.7


def teach(
    run: str,
    source: str,
    /,
    labels: Path,
    out: Path,
    ignore: tuple[str, ...] = (),
    steps: int = 400,
    features: str | None = None,
    seed: int = 0,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
    overwrite: bool = False,
) -> None:
    """Make a run that counts and names objects as a few labelled images do.

    Args:
        run: A tiled run of RICH, or shipped weights such as rich-nuclei. It is left as it is.
        source: Images, of which one to ten are labelled. In those, whatever has no label is clutter.
        labels: The export of COCO, labelme, Label Studio, QuPath, CVAT, Pascal VOC or YOLO, ImageJ's ROIs, a CSV of
            points or boxes, scenes.jsonl, or label images.
        out: The run folder to write.
        ignore: Classes that need be neither found nor left out.
        steps: Optimiser steps. Many labelled images, or much clutter, may repay more.
        features: The frozen encoder, as for train rich. By default, the run's.
        seed: Seeds the crops.
        device: cpu, cuda, or auto for CUDA where there is one.
        overwrite: Replace another run in --out, once the new one is taught and finds some of the labelled objects.
    """
    at_least(4, steps=steps)
    from probvc.guides.rich import RICHGuide
    from probvc.runs import replacing
    from probvc.runs.folder import RunFolder
    from probvc.training.rich.figures import teaching

    loaded, start, folder = open_run(run, device, seed), RunFolder.find(run), RunFolder(out)
    untaught = guide_of(loaded, RICHGuide, "teach needs a rich run", run)
    if not untaught.model.config.tiled:
        raise InputError(f"teach needs a tiled model, but {run} is a tree; train with --model.tiles True")
    if untaught.model.config.things == "parts":
        raise InputError(f"{run} gathers its things into larger objects, which labels cannot teach; teach a plain run")
    if untaught.lesson is not None:
        raise InputError(f"{run} has been taught already; teach the run that it came from, with all of the labels")
    if out.resolve() == start.path.resolve():
        raise InputError(f"--out is {run} itself, which could not be taught again; choose another")
    images = data.load_for(loaded.config, source, None, reading)
    marked = data.read_labels(labels, images, ignore=ignore)
    settings = replace(cast(RICHTraining, loaded.config), steps=steps, seed=seed)
    settings = replace(settings, features=features or settings.features)

    with replacing.locked(folder):
        replacing.claim(folder, overwrite)
        guide, f1 = teaching.teach(settings, images, marked, _training_images(settings, source))
        with replacing.staging(folder) as new:
            new.write_weights(guide)
            new.copy_metrics(start)
            new.write_config(replace(loaded.config, model=guide.model.config), start.read_images())
            new.write_summaries({name: getattr(guide, name) for name in guide.summaries})
            if folder.holds_a_run() and not f1 > 0:
                replacing.reject(new, folder)
            replacing.install(new, folder)

    count = sum(not each["crowd"] for scene in marked.objects.values() for each in scene)
    print(f"Taught with {counted(count, 'label')} in {counted(len(marked.objects), 'image')}: {out}")
    print_table({"held-out F1": f1, "kinds": ", ".join(guide.kinds.names if guide.kinds else ()) or "unnamed"})
    if f1 < _POOR_F1:
        print("probvc: that F1 is low. Is every object in those images labelled? More images may help", file=sys.stderr)


def _training_images(config: RICHTraining, source: str) -> data.Source | None:
    """Those of the run, if they are still in their place and are not the `source` itself."""
    if not (path := Path(config.data)).is_absolute() or not path.exists() or config.data == data.absolute(source):
        return None
    print(f"Also looking at the images that the run was trained on: {path}")
    return data.load_for(config, config.data)
