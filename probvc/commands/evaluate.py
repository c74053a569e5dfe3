"""`probvc evaluate RUN [RUN ...]`."""

import json as json_format
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, Words, at_least, check_seed, open_run, print_table
from probvc.commands.seeds import print_comparison, seed_folders, summary
from probvc.config import model_name
from probvc.config.stored import differences
from probvc.data.notes import examples
from probvc.errors import InputError

log = logging.getLogger(__name__)


def evaluate(
    runs: Words,
    /,
    data: str | None = None,
    split: Split | None = None,
    limit: int | None = None,
    likelihood_limit: int | None = None,
    samples: int = 50,
    json: bool = False,
    seed: int = 0,
    device: str = "auto",
    quick: bool = False,
    reading: ReadingFlags = UNAMBIGUOUS,
    labels: Path | None = None,
    ignore: Words = (),
    radius: float | None = None,
    threshold: float = 0.5,
    kinds: Words = (),
    region: Path | None = None,
    min_area: float = 0,
    max_area: float | None = None,
    exclude_edge: bool = False,
) -> None:
    """Score runs by every metric that the data's labels allow. Several get one table, with mean and deviation.

    Args:
        runs: Run folders, shipped weights such as rich-shapes2d, or the --out of `train --seeds`. Or files of any
            method's codes, [images, codes], for the images of --data.
        data: The images to score; by default, the run's own data.
        split: By default the test split, or every image of other files that --data names. Concepts are scored on
            the whole of a full grid of factors, as the papers do.
        limit: Score only so many images: the first, or for concepts a random sample. By default all; but 2,000 of a
            built-in set's scenes, and 750 if a pretrained encoder must embed them.
        likelihood_limit: The ELBO, the NLL and a tree's masks are slow, so they use only the first so many images. By
            default 200, or for a tiled model as many as hold two million pixels.
        samples: Posterior samples for each image.
        json: Print one JSON object.
        seed: Seeds the samples.
        device: cpu, cuda, or auto for CUDA where there is one.
        quick: For concepts, skip swap accuracy.
        labels: Score RICH's objects against these instead. A file or a folder of COCO, labelme or Label Studio JSON,
            QuPath's GeoJSON, CVAT or Pascal VOC XML, ImageJ's ROIs, YOLO text, CSV tables of points or boxes,
            scenes.jsonl, or label images.
        ignore: Classes of the labels that need not be found. What is found in their boxes does not count.
        radius: How near to a label, in pixels, an object must be found; by default 0.707 of the usual object's width.
        threshold: With --labels, score only objects that are at least this probable.
        kinds: With --labels, score only objects of these kinds.
        region: With --labels, score only what lies in this mask, ImageJ ROI or GeoJSON polygon. A folder has one for
            each image, named after it.
        min_area: With --labels, drop found objects of fewer pixels.
        max_area: With --labels, drop found objects of more pixels.
        exclude_edge: With --labels, score no object that touches the image's edge, whether found or labelled.
    """
    at_least(1, limit=limit, samples=samples)
    at_least(0, likelihood_limit=likelihood_limit)
    check_seed(seed)
    from probvc.evaluation.codes import code_scores
    from probvc.evaluation.run import evaluate as score_run

    def score(run: str) -> dict[str, Any]:
        if _is_file(run):
            limited = region or min_area or max_area is not None or exclude_edge
            if labels or ignore or kinds or radius is not None or threshold != 0.5 or limited:
                raise InputError(f"--labels and its flags score a rich run's objects, but {run} is a file of codes")
            return code_scores(Path(run).expanduser(), data, split, reading, limit, seed)
        return score_run(
            open_run(run, device, seed),
            data,
            split=split,
            limit=limit,
            likelihood_limit=likelihood_limit,
            samples=samples,
            seed=seed,
            quick=quick,
            labels=labels,
            ignore=ignore,
            radius=radius,
            threshold=threshold,
            kinds=kinds,
            region=region,
            min_area=min_area,
            max_area=max_area,
            exclude_edge=exclude_edge,
            **reading.reading(),
        )

    groups = _grouped(runs)
    scores = {run: score(run) for group in groups for run in group}
    if len(runs) == 1 and groups == [list(runs)]:
        if json:
            print(json_format.dumps(scores[runs[0]]))
        else:
            print_table(_worded(scores[runs[0]]))
    elif json:
        print(json_format.dumps({"runs": scores, "groups": [summary(scores, group) for group in groups]}))
    else:
        print_comparison({run: _worded(each) for run, each in scores.items()}, groups)


def _worded(scores: dict[str, Any]) -> dict[str, Any]:
    return {key: examples(each) if isinstance(each, list) else each for key, each in scores.items() if each != []}


def _is_file(run: str) -> bool:
    return Path(run).expanduser().is_file()


def _grouped(runs: Words) -> list[list[str]]:
    """The runs that are averaged together: each folder of seeds, and of the rest, those of one model.

    All are opened now, so that a mistake in the last does not wait for the scores of the first.
    """
    from probvc.runs.folder import RunFolder

    groups: dict[tuple[str, str], list[str]] = {}
    for run in runs:
        if seeds := seed_folders(Path(run).expanduser()):
            groups.setdefault(("seeds", run), []).extend(map(str, seeds))
        else:
            model = "codes" if _is_file(run) else model_name(RunFolder.find(run).read_config())
            groups.setdefault(("model", model), []).append(run)
    if not (places := [Path(run).expanduser().resolve() for group in groups.values() for run in group]):
        raise InputError("name a run to evaluate")
    if twice := [place for place in places if places.count(place) > 1]:
        raise InputError(f"{twice[0].name} is named twice, and would count twice in the mean")
    for first, *others in (group for group in groups.values() if not _is_file(group[0])):
        config = RunFolder.find(first).read_config()
        for other in others:
            if changes := differences(config, replace(RunFolder.find(other).read_config(), seed=config.seed)):
                log.warning("%s and %s are averaged, but differ in more than the seed: %s", first, other, changes[0])
    return list(groups.values())
