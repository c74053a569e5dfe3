"""`probvc evaluate RUN`."""

import json as json_format
from pathlib import Path

from probvc.commands.common import (
    UNAMBIGUOUS,
    ReadingFlags,
    Split,
    Words,
    at_least,
    open_run,
    print_table,
)
from probvc.data.notes import examples


def evaluate(
    run: str,
    /,
    data: str | None = None,
    split: Split | None = None,
    limit: int | None = None,
    likelihood_limit: int = 1000,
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
) -> None:
    """Score a run by every metric that the data's labels allow.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d.
        data: The images to score; by default, the run's own data.
        split: By default the test split, or every image of other files that --data names. Concepts are scored on
            the whole of a full grid of factors, as the papers do.
        limit: Score only so many images: the first, or for VCT a random sample.
        likelihood_limit: The ELBO, the NLL and the masks' scores are slow, so they use only the first so many images.
        samples: Posterior samples for each image.
        json: Print one JSON object.
        seed: Seeds the samples.
        device: cpu, cuda, or auto for CUDA where there is one.
        quick: For concepts, estimate DCI with coarser trees and skip swap accuracy.
        labels: Score RICH's objects against these instead: COCO JSON, a CSV of points or boxes, or a folder of Pascal
            VOC XML, of YOLO text or of label images.
        ignore: Classes of the labels that need not be found. What is found in their boxes does not count.
        radius: How near to a label, in pixels, an object must be found; by default 0.707 of the usual object's width.
        threshold: With --labels, score only objects that are at least this probable.
        kinds: With --labels, score only objects of these kinds.
    """
    at_least(1, limit=limit, samples=samples)
    at_least(0, likelihood_limit=likelihood_limit)
    from probvc.evaluation.run import evaluate as score_run

    scores = score_run(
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
        **reading.reading(),
    )
    if json:
        print(json_format.dumps(scores))
    else:
        print_table(
            {key: examples(each) if isinstance(each, list) else each for key, each in scores.items() if each != []}
        )
