"""`probvc parse RUN SOURCE --out DIR`."""

import json
from dataclasses import replace
from pathlib import Path

from probvc import outputs
from probvc.commands import inputs
from probvc.commands.common import (
    UNAMBIGUOUS,
    ReadingFlags,
    Split,
    Words,
    at_least,
    guide_of,
    having,
    open_images,
    open_run,
)
from probvc.config.registry import row_of
from probvc.data import read_labels
from probvc.data.labels.region import Region
from probvc.data.notes import counted
from probvc.errors import InputError

SCENES, SAMPLES, MASKS, COCO = "scenes.jsonl", "samples.jsonl", "masks", "coco.json"
OBJECTS, PARTS, COUNTS = "objects.csv", "parts.csv", "counts.csv"


def parse(
    run: str,
    source: str,
    /,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    refine: bool = False,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
    masks: bool = False,
    overwrite: bool = False,
    csv: bool = False,
    coco: bool = False,
    labels: Path | None = None,
    threshold: float = 0.5,
    kinds: Words = (),
    overlays: bool = True,
    geojson: bool = False,
    rois: bool = False,
    region: Path | None = None,
    min_area: float = 0,
    max_area: float | None = None,
    exclude_edge: bool = False,
    samples: int | None = None,
) -> None:
    """Write each image's likeliest tree of objects and parts to scenes.jsonl, and draw it over the image.

    Args:
        run: A run of RICH or of VCT with masks, or shipped weights such as rich-shapes2d.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The folder to write.
        split: Parse only this split.
        limit: Parse only the first so many images.
        refine: Improve each image's posterior by SVI first, which is much slower.
        device: cpu, cuda, or auto for CUDA where there is one.
        masks: Also write which object and which part shows in each pixel, as PNGs of their numbers.
        overwrite: Replace what is in --out, even a result of another run or of other images, or a file of yours.
        csv: Also write counts.csv, with a row for each image, and the measurements in objects.csv and parts.csv.
        coco: Also write coco.json, with boxes and scores, and with masks if --masks is given.
        labels: Your own COCO file of these images. coco.json takes its ids, so that it can be scored against it.
        threshold: Report only objects that are at least this probable.
        kinds: Report only objects of these kinds.
        overlays: Draw each parse over its image.
        geojson: Also write each image's outlines into geojson/, for QuPath.
        rois: Also write each image's outlines into rois/, for ImageJ.
        region: Report only objects whose centres lie in this mask, ImageJ ROI or GeoJSON polygon. A folder has one for
            each image, named after it.
        min_area: Report only objects of at least so many pixels.
        max_area: Report only objects of at most so many pixels.
        exclude_edge: Leave out objects that touch the image's edge.
        samples: Also write so many trees from each image's posterior to samples.jsonl. This takes seconds an image.
    """
    at_least(1, limit=limit, samples=samples)
    loaded = open_run(run, device)
    from probvc.guides import RICHGuide
    from probvc.inference.rich.finding import kinds_of
    from probvc.inference.rich.sampling.sources import sampled_scenes
    from probvc.inference.rich.selection import Selection
    from probvc.plots.grids import label_picture
    from probvc.tables.coco import Coco
    from probvc.tables.measuring import Specimen
    from probvc.tables.outlines import OutlineFiles
    from probvc.tables.sheets import Sheets

    wanted = Selection(threshold, kinds, min_area, max_area, exclude_edge)
    parser = having(row_of(loaded.config).parse, "parse needs a rich run", run, loaded.config)
    if csv or coco or geojson or rois or region or wanted != Selection():
        guide_of(loaded, RICHGuide, "--csv, --coco, --geojson, --rois and choices of objects need a rich run", run)
    sampler = samples and guide_of(loaded, RICHGuide, "--samples needs a rich run", run)
    if samples and (region or wanted != Selection()):
        raise InputError("--samples draws whole scenes, so it takes no choice of objects, such as --region or --kinds")
    images = open_images(source, split, loaded.config, reading, out)
    wanted = replace(wanted, region=None if region is None else Region(region, images))
    theirs = None if labels is None else read_labels(labels, images)
    if theirs is not None and not (coco and theirs.format == "COCO"):
        raise InputError("parse takes --labels only with --coco, and only a COCO file: it lends coco.json its ids")
    names = [images.name(index) for index in range(len(images))[:limit]]
    pictures, taught = outputs.picture_names(names), isinstance(loaded.guide, RICHGuide) and bool(loaded.guide.lesson)
    sheets, detections, seen = Sheets(taught), Coco(taught, masks, theirs), set[int | str]()
    files = [SCENES, *[COUNTS, OBJECTS, PARTS] * csv, *[COCO] * coco, *[SAMPLES] * bool(samples)]
    outlines = OutlineFiles(geojson, rois)
    refused, readable = len(images.unread), []
    made_from = inputs.of_run(run) | inputs.of_images(images, limit)
    with outputs.writing(out, "parse", overwrite, made_from) as output, output.path(SCENES).open("w") as file:
        parses = parser(
            loaded.guide, images, len(names), wanted, refine, any([overlays, masks, csv, coco, geojson, rois])
        )
        for index, (scene, overlay, levels, left_out) in enumerate(parses):
            if not index:  # the model has now said which masks it has
                drawn = [f"{MASKS}/{level}/{name}" for level in levels for name in pictures if masks]
                drawn = [f"{name}.tif" if f"{name}.tif" in output.earlier else name for name in drawn]
                output.claim([*files, *pictures * overlays, *drawn, *outlines.names(names)])
            scene = {"image": names[index], **scene, **({"used_labels": True} if taught else {})}
            file.write(json.dumps(scene) + "\n")
            if overlays:
                output.save(picture := overlay(), pictures[index], compress_level=1)  # several times as fast
                picture.close()  # a large image needs the room
            for level in levels if masks else ():
                picture = label_picture(levels[level])
                output.save(picture, f"{MASKS}/{level}/{pictures[index]}" + ".tif" * (picture.mode == "I"))
                picture.close()
            refused += "problem" in scene
            readable += [index] * ("problem" not in scene)
            seen.update(each["kind"] for each in scene["objects"] if "kind" in each)
            if csv:
                microns = images.origin(index).pixel_microns
                sheets.add(scene, Specimen(images.values(index), images.channels(index), microns, left_out), levels)
            if geojson or rois:
                outlines.write(output, scene, levels["objects"], images.origin(index))
            if coco:
                detections.add(index, scene, levels["objects"])
        file.flush()  # so that a full disk is blamed on this file, and not on the next
        columns = kinds_of(loaded.guide, seen) if isinstance(loaded.guide, RICHGuide) else []
        if csv:
            for name, problem in images.unread.items():
                sheets.add_problem(name, problem)
            sheets.write_objects(output.path(OBJECTS))
            sheets.write_parts(output.path(PARTS))
            sheets.write_counts(output.path(COUNTS), columns)
        if coco:
            detections.write(output.path(COCO), columns)
        if sampler and samples:
            with output.path(SAMPLES).open("w") as lines:
                lines.writelines(json.dumps(each) + "\n" for each in sampled_scenes(sampler, images, readable, samples))
    beside = ", and ".join(["an overlay for each beside it"] * overlays + [f"masks in {out / MASKS}"] * masks)
    print(f"Parsed {counted(len(names), 'image')}: {out / SCENES}{beside and f', with {beside}'}.")
    if others := [*files[1:], *outlines.folders]:
        print(f"Also: {', '.join(str(out / name) for name in others)}")
    if refused:
        print(f"{counted(refused, 'image')} could not be counted" + f"; {COUNTS} says why." * csv)
    if taught:
        print("This run was taught with labels.")
