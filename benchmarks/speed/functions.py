"""Every function of inference, plots and metrics, on some input and on ten times as much."""

import gc
import inspect
import time

import numpy as np
import torch

import probvc
from probvc import inference, metrics, plots


def _calls(n):
    """The arguments of the functions of inference, plots and metrics, for `n` images or 1,000 n codes."""
    tree, vct, masked, text = map(probvc.load, ("rich-shapes2d", "vct-room", "vct-tetris", "vct-room-text"))
    sprites, rooms, pieces = (
        probvc.data.load(name, "test").images(range(n)) for name in ("shapes2d", "room", "tetris")
    )
    rng = np.random.default_rng(0)
    factors, labels = rng.integers(6, size=(1000 * n, 5)), rng.integers(4, size=(100 * n, 64, 64))
    codes, centres = factors + rng.normal(size=factors.shape), rng.uniform(0, 128, (1000 * n, 16, 2))
    scenes = [
        [{"x": x, "y": y, "box": [x - 5, y - 5, 10, 10], "probability": rng.random()} for x, y in each]
        for each in centres[: 100 * n].tolist()
    ]
    of_images = "likeliest masks nll importance parse reconstruct refine surprise to_arviz parse_grid object_grid"
    return {
        **dict.fromkeys(of_images.split(), (tree, sprites)),
        **dict.fromkeys(["generate", "generate_objects", "simulate"], (tree, n)),
        **dict.fromkeys(["betavae", "dci", "factorvae", "mig"], (codes, factors)),
        **dict.fromkeys(["fg_ari", "miou", "msc"], (labels, labels[::-1])),
        **dict.fromkeys(["segment", "token_grid"], (masked, pieces)),
        **dict.fromkeys(["average_precision", "score_centres"], (scenes, scenes[::-1])),
        "mcmc": (tree, sprites, 20),
        "annealed_nll": (tree, sprites, 10),
        "compare": (torch.rand(1000 * n), torch.rand(1000 * n)),
        "swap": (vct, rooms, rooms.flip(0), 0),
        "swap_grid": (vct, rooms, rooms.flip(0)),
        "traverse": (vct, rooms[:1], rooms.repeat(25, 1, 1, 1)),
        "attention_grid": (vct, rooms),
        "image_grid": ([sprites],),
        "template_grid": (tree,),
        "draw_text": (text, "a red floor", n),
        "edit_by_text": (text, rooms, "a red floor"),
        "plot_curves": ([{"step": step, "loss": rng.random()} for step in range(100 * n)],),
        "plot_importance": (inference.importance(tree, sprites),),
        "purity": (rng.integers(100, size=(8 * n, 10)),),
        "swap_accuracy": (rng.integers(6, size=(10, *factors.shape)), factors, factors[::-1]),
        "match_centres": (centres, centres[::-1]),
        "principal_components": (rng.normal(size=(1000 * n, 20, 32)),),
    }


def functions(_):
    def seconds(function, arguments):
        gc.collect()  # or a collection, of 0.3 s, may fall on a call of 0.01
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    small, large = _calls(1), _calls(10)
    public = {name: getattr(module, name) for module in (inference, plots, metrics) for name in module.__all__}
    for name in small:
        _, little, much = (seconds(public[name], calls[name]) for calls in (small, small, large))
        print(f"{name}: {little:.3f} s and {much:.3f} s; ratio {much / little:.1f}", flush=True)
    print("not timed:", *(name for name, each in public.items() if inspect.isfunction(each) and name not in small))
