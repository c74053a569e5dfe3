"""probvc beside its peers, on the same images and one core, in seconds of CPU. It prints lines of JSON. For Linux.

python benchmarks/peers objects data/nuclei --clones CLONES --python PEERS/bin/python
python benchmarks/peers concepts --clones CLONES --python PEERS/bin/python
python benchmarks/peers watershed data/nuclei
"""

import sys
from pathlib import Path

import pyro
import torch
import tyro

from probvc.machine import tune_process

sys.path.append(str(Path(__file__).parents[1] / "real"))  # for its scoring and its watershed

from concepts import concepts  # noqa: E402
from objects import objects  # noqa: E402
from to_centres import watershed  # noqa: E402

if __name__ == "__main__":
    tune_process()
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (objects, concepts, watershed)})
