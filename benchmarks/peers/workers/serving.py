"""What runs beside a peer, in the peers' environment: it feeds the peer's own training loop, and takes orders.

Orders and replies are lines of JSON. The loop is paused simply by keeping it waiting for its next batch.
"""

import json
import os
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
from PIL import Image

clone, images_file, batch_size = sys.argv[1], sys.argv[2], int(sys.argv[3])
_replies, sys.stdout = sys.stdout, sys.stderr  # the peers print their progress
torch.manual_seed(0)
torch.set_flush_denormal(True)  # as probvc's commands do


def enter(folder="", without=()):
    """Make the clone importable. The modules `without` serve only its logs, pictures and own data sets."""
    os.chdir(home := os.path.join(clone, folder))
    sys.path.insert(0, home)
    sys.modules.update({name: MagicMock() for name in without})


def as_batch(pixels):
    return torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2).contiguous() / 255


def batches(model, answer=None):
    """Random batches, for as many seconds of CPU as are ordered. Any other order is put to `answer`."""
    images, rng = np.load(images_file, mmap_mode="r"), np.random.default_rng(0)
    steps, seconds = 0, 0.0
    for order in map(json.loads, sys.stdin):
        if "train_until" in order:
            while seconds < order["train_until"]:
                start = time.process_time()
                yield as_batch(images[rng.integers(len(images), size=batch_size)])
                steps, seconds = steps + 1, seconds + time.process_time() - start
            reply = {"steps": steps, "images": steps * batch_size, "seconds": seconds}
        else:
            with torch.no_grad():
                model.eval()
                start = time.process_time()
                reply = {"answer": answer(**order), "seconds": time.process_time() - start}
                model.train()
        # getrusage would count the memory of the process that started this one.
        gb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
        print(json.dumps(reply | {"gb": gb}), file=_replies, flush=True)
    sys.exit()


def parser(detect, side=128):
    """An `answer`: each file's (x, y, probability) for every cell. `detect` gives centres in [-1, 1], and log odds."""

    def parse(files):
        found = []
        for start in range(0, len(files), 16):
            pictures = [Image.open(file).convert("RGB") for file in files[start : start + 16]]
            centres, logits = detect(as_batch([each.resize((side, side), Image.BILINEAR) for each in pictures]))
            centres = (centres + 1) / 2 * torch.tensor([each.size for each in pictures])[:, None]
            found += torch.cat([centres, logits.sigmoid()], 2).tolist()
        return found

    return parse
