"""Text editing on `room` (the VCT paper's Fig. 6), judged by a probe that reads the factors of each edited image.

    python benchmarks/text.py vct-room-text

An edit is right if the named factor then has a value that the prompt allows, and clean if also no other factor has
changed. Images that already fit a prompt are left out.
"""

from pathlib import Path

import numpy as np
import torch
import tyro

import probvc
from probvc.evaluation.vct.probe import train_probe
from probvc.inference import draw_text, edit_by_text
from probvc.inference.vct.swaps import mix, tokens_of
from probvc.inference.vct.text import read_prompt, text_tokens
from probvc.machine import tune_process
from probvc.plots.grids import labelled_grid

HUES = {
    "red": [0],
    "orange": [1],
    "yellow": [2],
    "green": [3, 4],
    "cyan": [5],
    "blue": [6, 7],
    "purple": [8],
    "pink": [9],
}
SHAPES = "cube", "cylinder", "sphere", "capsule"


def colours(*wordings):
    """Prompts about the floor, the wall and the object, which are factors 0, 1 and 2."""
    return {wording.format(name): (at, hues) for at, wording in enumerate(wordings) for name, hues in HUES.items()}


PROMPTS = {
    "colour, used in design": colours("a {} floor", "a {} wall", "a {} object"),
    "colour, other wordings": colours("the ground is {}", "walls painted {}", "a {} shape"),
    "shape": {f"a {name}": (4, [at]) for at, name in enumerate(SHAPES)},
    "size": {f"a {name} object": (3, [0, 1, 2]) for name in ("small", "tiny")}
    | {f"a {name} object": (3, [5, 6, 7]) for name in ("large", "huge")},
}
ABSENT = [
    *("a sleeping cat", "a glass of milk", "an old man", "snow on a mountain", "a marble floor", "a wall with a door"),
    *("a furry object", "a broken object", "three things", "a bicycle", "loud music", "a distant object"),
    *("a transparent object", "a carpet", "an upside-down room", "a window", "justice", "qwerty", "a teapot", "fog"),
]


def grounded(guide, prompt):
    try:
        return bool(read_prompt(guide, prompt))
    except probvc.InputError:
        return False


@torch.no_grad()
def main(run: str, /, images: int = 200, split: str = "test", picture: Path | None = None) -> None:
    torch.manual_seed(0)
    guide, train, test = probvc.load(run).guide, probvc.data.load("room", "train"), probvc.data.load("room", split)
    probe = train_probe(train, np.arange(len(train)), train.factors, 1500, torch.device("cpu"))
    x, truth = test.images(range(images)), test.factors[:images]
    own = guide.encode_pixels(x)
    print(
        f"the probe reads every factor of {(probe.read(guide.model.decode(own)).numpy() == truth).all(1).mean():.3f} "
        "of plain reconstructions"
    )
    for kind, prompts in PROMPTS.items():
        rows = []
        for prompt, (factor, allowed) in prompts.items():
            if not grounded(guide, prompt):
                print(f"  {prompt}: refused")
                continue
            wish, from_tokenizer = read_prompt(guide, prompt), text_tokens(guide, prompt)
            tokens, others = tokens_of(guide, wish.concept), np.arange(6) != factor
            kept = ~np.isin(truth[:, factor], allowed)
            seen, plain, drawn = (
                probe.read(guide.model.decode(concepts)).numpy()
                for concepts in (mix(own, wish.tokens, tokens), mix(own, from_tokenizer, tokens), from_tokenizer)
            )
            right = np.isin(seen[:, factor], allowed)
            clean = right & (seen == truth)[:, others].all(1)
            chance = len(allowed) / (truth[:, factor].max() + 1)
            plain, drawn = (np.isin(each[:, factor], allowed) for each in (plain, drawn))
            rows.append([chance, right[kept].mean(), clean[kept].mean(), plain[kept].mean(), drawn.mean()])
            print(f"  {prompt}: concept {wish.concept}, right {rows[-1][1]:.2f}, clean {rows[-1][2]:.2f}")
        names = "chance", "right", "clean", "right with the tokenizer's value", "right when drawn from text alone"
        means = zip(names, np.mean(rows, 0), strict=True) if rows else ()
        print(f"{kind}, {len(rows)} of {len(prompts)} accepted:", *(f"{name} {each:.3f};" for name, each in means))
    print(f"of {len(ABSENT)} prompts about nothing in a room, accepted:", [p for p in ABSENT if grounded(guide, p)])
    if picture:
        shown = "a red floor", "a purple wall", "a cyan object", "a cube"
        edits = {prompt: edit_by_text(guide, x[:8], prompt) for prompt in shown}
        labelled_grid({"image": x[:8], **edits, 'drawn: "pink"': draw_text(guide, "pink", 8)}).save(picture)


if __name__ == "__main__":
    tune_process()
    tyro.cli(main)
