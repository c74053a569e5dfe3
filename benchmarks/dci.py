"""DCI by probvc's trees and by scikit-learn's, which disentanglement_lib uses, and what each costs `evaluate`.

python benchmarks/dci.py RUN [--codes FILE.npz]
"""

import json
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tyro
from sklearn.ensemble import GradientBoostingClassifier

import probvc
from probvc import metrics
from probvc.machine import tune_process


def reference(train, labels, test, seed):
    trees = GradientBoostingClassifier(random_state=seed).fit(train, labels)
    return trees.feature_importances_, trees.predict(test)


def timed(function, *args, **settings):
    start = time.process_time()
    return function(*args, **settings), time.process_time() - start


def main(run: str, /, codes: Path | None = None) -> None:
    """Evaluate a run in full, and score the same codes again in each way.

    Args:
        run: A run whose data has factors.
        codes: Also keep the codes and factors here.
    """
    tune_process()
    with patch.object(metrics, "dci", wraps=metrics.dci) as dci:
        scores, seconds = timed(probvc.evaluate, probvc.load(run))
    print(json.dumps(scores), flush=True)
    arrays, seed = dci.call_args.args, dci.call_args.kwargs["seed"]
    if codes:
        np.savez(codes, codes=arrays[0], factors=arrays[1], seed=seed)
    found = {"probvc": timed(metrics.dci, *arrays, seed=seed)}
    with patch("probvc.metrics.boosting.boost", reference):
        found["scikit-learn"] = timed(metrics.dci, *arrays, seed=seed)
    for name, (scored, spent) in found.items():
        whole = seconds - found["probvc"][1] + spent
        print(f"{name:14}{np.round(scored, 4)}  trees {spent:.0f} s, evaluate {whole:.0f} s")


if __name__ == "__main__":
    tyro.cli(main)
