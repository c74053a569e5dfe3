"""Two levels from three examples, on a set that sets.py laid out.

OMP_NUM_THREADS=1 python benchmarks/real/trees.py data/fibres data/leaves
"""

import json
from pathlib import Path

import tyro
from layout import mask_path
from overlaps import score_masks
from PIL import Image
from running import probvc, trained


def main(sets: list[Path], /, seeds: tuple[int, ...] = (0, 1, 2), out: Path = Path("runs/trees")) -> None:
    """Print a line of JSON for each run: the mask F1 of each level that has labels, and how parts are shared out."""
    for folder, seed in ((folder, seed) for folder in sets for seed in seeds):
        run, training = trained(folder, "examples", seed, out, ["--model.depth", "2"])
        parsed, things = (
            run.with_name("parsed"),
            json.loads((run / "config.json").read_text())["config"]["model"]["things"],
        )
        probvc("parse", run, folder / "test", "--out", parsed, "--overwrite", "--masks")
        scenes = [json.loads(line) for line in (parsed / "scenes.jsonl").read_text().splitlines()]
        counts = [[len(each["parts"]) for each in scene["objects"]] for scene in scenes]
        figures = {
            "parts_per_object": sum(map(sum, counts)) / sum(map(len, counts)),
            "parts_in_the_largest_object": sum(max(each, default=0) for each in counts) / sum(map(sum, counts)),
        }
        truths = {things: folder / "masks"} | ({"parts": folder / "parts"} if (folder / "parts").exists() else {})
        for level, truth in truths.items():
            names = [mask_path(folder, scene["image"]).name for scene in scenes]
            pairs = ((Image.open(parsed / "masks" / level / name), Image.open(truth / name)) for name in names)
            figures[f"mask_f1_of_{level}"] = score_masks(pairs)["mask_f1"]
        figures = {name: round(value, 3) for name, value in figures.items()}
        print(json.dumps({"set": folder.name, "seed": seed, "things": things} | figures | training), flush=True)


if __name__ == "__main__":
    tyro.cli(main)
