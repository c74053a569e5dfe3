"""How much of a run's grouping nearness would give: its own parts, joined wherever they lie within some distance."""

import numpy as np
import tyro
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import probvc
from probvc.inference.batching import batches
from probvc.metrics import Detection, match_centres


def centres(nodes: list[dict]) -> np.ndarray:
    return np.reshape([(node["x"], node["y"]) for node in nodes], (-1, 2))


def joined(objects: list[dict], distance: float) -> np.ndarray:
    parts = centres([part for each in objects for part in each["parts"]])
    count, label = connected_components(cdist(parts, parts) < distance)
    return np.reshape([parts[label == each].mean(0) for each in range(count)], (-1, 2))


def f1(found: list[np.ndarray], true: list[np.ndarray]) -> float:
    return sum((Detection.of(a, b, match_centres(a, b)) for a, b in zip(found, true, strict=True)), Detection()).f1


def main(run: str, /, limit: int = 1000) -> None:
    """The distance is the best on validation scenes, by their labels. Both figures are of the likeliest parse."""
    trained, parses, truths = probvc.load(run), {}, {}
    for split in "validation", "test":
        scenes = probvc.data.load(trained.config.data, split)
        found = (probvc.inference.parse(trained.guide, scenes.images(batch)) for batch in batches(limit, split))
        parses[split] = [scene["objects"] for batch in found for scene in batch]
        truths[split] = [centres(scenes.objects(index)) for index in range(limit)]

    def by_nearness(split: str, distance: float) -> float:
        return f1([joined(objects, distance) for objects in parses[split]], truths[split])

    distance = max(range(8, 42, 2), key=lambda each: by_nearness("validation", each))
    print(f"the run's objects: F1 {f1(list(map(centres, parses['test'])), truths['test']):.4f}")
    print(f"parts joined within {distance} pixels: F1 {by_nearness('test', distance):.4f}")


if __name__ == "__main__":
    tyro.cli(main)
