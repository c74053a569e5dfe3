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
seconds = 0.0  # of training, so far
torch.manual_seed(0)
torch.set_flush_denormal(True)  # as probvc's commands do


def enter(folder="", without=()):
    """Make the clone importable. The modules `without` serve only its logs, pictures and own data sets."""
    os.chdir(home := os.path.join(clone, folder))
    sys.path.insert(0, home)
    sys.modules.update({name: MagicMock() for name in without})


def as_batch(pixels):
    return torch.from_numpy(np.array(pixels)).permute(0, 3, 1, 2).contiguous() / 255


def batches(model, answer=None, side=64, prepared=None):
    """Random crops of the `prepared` images, for as many seconds of CPU as are ordered. Other orders go to `answer`."""
    global seconds
    images, rng, steps = np.load(images_file, mmap_mode="r"), np.random.default_rng(0), 0
    whole = prepared and [prepared(as_batch([each])) for each in images]

    def crop(at, top, left):
        window = slice(top, top + side), slice(left, left + side)
        return whole[at][(..., *window)] if whole else as_batch([images[at][window]])

    for order in map(json.loads, sys.stdin):
        if "train_until" in order:
            while seconds < order["train_until"]:
                start = time.process_time()
                corners = rng.integers(np.subtract(images.shape[:3], (0, side - 1, side - 1)), size=(batch_size, 3))
                yield torch.cat([crop(*corner) for corner in corners])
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


def zoomed(file, zoom):
    picture = Image.open(file).convert("RGB")
    return as_batch([picture.resize([round(zoom * each) for each in picture.size], Image.BILINEAR)])


def parser(detect, side):
    """An `answer`: each file's (x, y, score) for every cell. `detect` gives a tile's centres in [-1, 1], and scores."""

    def parse(file, zoom):
        x = zoomed(file, zoom)
        padded = torch.nn.functional.pad(x, (0, -x.shape[3] % side, 0, -x.shape[2] % side), "replicate")
        corners = torch.cartesian_prod(*(torch.arange(0, each, side) for each in (x.shape[3], x.shape[2])))
        tiles = torch.cat([padded[..., top : top + side, left : left + side] for left, top in corners])
        centres, scores = (torch.cat(each) for each in zip(*map(detect, tiles.split(16)), strict=True))
        centres = corners[:, None] + (centres + 1) / 2 * side
        inside = (centres < torch.tensor([x.shape[3], x.shape[2]])).all(-1)
        return torch.cat([centres / zoom, scores], 2)[inside].tolist()

    return lambda files, zoom: [parse(file, zoom) for file in files]
