"""`probvc encode RUN SOURCE --out FILE.npz`."""

from pathlib import Path

import numpy as np

from probvc import data, outputs
from probvc.commands import inputs
from probvc.commands.common import UNAMBIGUOUS, ReadingFlags, Split, at_least, guide_of, open_run
from probvc.data.notes import counted


def encode(
    run: str,
    source: str,
    /,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    device: str = "auto",
    reading: ReadingFlags = UNAMBIGUOUS,
    overwrite: bool = False,
) -> None:
    """Write each image's concept tokens: `tokens` [images, concepts, width], `names` and `groups`.

    `groups` gives each token the number of its concept, as `edit --swap` counts them, or -1 if it is unused.

    Args:
        run: A VCT or beta-VAE run folder, or shipped weights such as vct-room.
        source: An image, a folder of images, a file of arrays, or a built-in set.
        out: The .npz file to write.
        split: Encode only this split.
        limit: Encode only the first so many images.
        device: cpu, cuda, or auto for CUDA where there is one.
        overwrite: Replace what is in --out, even a result of another run or of other images, or a file of yours.
    """
    at_least(1, limit=limit)

    from probvc.guides.vct import ConceptGuide
    from probvc.inference.batching import over_images

    guide = guide_of(loaded := open_run(run, device), ConceptGuide, "encode needs a vct run", run)
    images = data.load_for(loaded.config, source, split, reading)
    indices = range(len(images))[:limit]
    names = np.array([images.name(index) for index in indices])
    made_from = inputs.of_run(run) | inputs.of_images(images, limit)
    with outputs.writing_file(out, "encode", overwrite, made_from) as output, output.path(out.name).open("wb") as file:
        output.claim([out.name])
        tokens = over_images(guide.encode, images, indices, loaded.device, "encoding").numpy()
        groups = np.full(tokens.shape[1], -1)
        for concept, members in enumerate(guide.groups()):
            groups[members] = concept
        np.savez(file, tokens=tokens, names=names, groups=groups)
    print(f"Wrote the tokens of {counted(len(names), 'image')} to {out}")
