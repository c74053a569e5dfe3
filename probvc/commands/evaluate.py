"""`probvc evaluate RUN`."""

import json as json_format

from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, held_out, open_run, print_table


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
) -> None:
    """Score a run by every metric that the data's labels allow.

    Args:
        run: A run folder, or shipped weights such as rich-shapes2d.
        data: The images to score; by default, the run's own data.
        split: By default the test split, or every image of other files that --data names.
        limit: Score only so many images: the first, or for VCT a random sample.
        likelihood_limit: The ELBO, the NLL and the masks' scores are slow, so they use only the first so many images.
        samples: Posterior samples for each image.
        json: Print one JSON object.
        seed: Seeds the samples.
        device: cpu, cuda, or auto for CUDA where there is one.
        quick: For VCT, estimate DCI with a small random forest and skip swap accuracy, to take seconds, not minutes.
    """
    at_least(1, limit=limit, samples=samples)
    at_least(0, likelihood_limit=likelihood_limit)
    from probvc.evaluation.scores import evaluate as score_run

    loaded = open_run(run, device, seed)
    source = held_out(loaded.config, data, split, reading)
    scores = score_run(loaded, source, limit=limit, likelihood_limit=likelihood_limit, samples=samples, quick=quick)
    print(json_format.dumps(scores)) if json else print_table(scores)
