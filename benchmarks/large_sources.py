"""Peak memory of converting a file with Shapes3D's chunking, and of training on a 5 GB source.

It needs 11 GB of temporary disk, and Linux or macOS.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHAPE = (64, 64, 3)


def write_sources(folder: Path) -> None:
    import h5py
    import numpy as np

    block = np.arange(15_000, dtype=np.uint16).astype(np.uint8)[:, None, None, None] * np.ones(SHAPE, np.uint8)
    with h5py.File(folder / "chunked.h5", "w") as file:
        images = file.create_dataset("images", (45_000, *SHAPE), "u1", chunks=(15_000, 4, 4, 1), compression=1)
        for start in range(0, len(images), len(block)):
            images[start : start + len(block)] = block
    big = np.lib.format.open_memmap(folder / "big.npy", "w+", np.uint8, (420_000, *SHAPE))
    big[:: len(big) // 1000] = 200


def measure(folder: str, *args: str) -> None:
    start, environment = time.monotonic(), os.environ | {"PROBVC_CACHE": f"{folder}/cache"}
    process = subprocess.Popen([sys.executable, "-m", "probvc", *args], env=environment, cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"probvc {' '.join(args)}: status {status}, {time.monotonic() - start:.0f} s, {gigabytes:.2f} GB at most")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        write_sources(Path(sys.argv[1]))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, __file__, scratch], check=True)  # a child's peak starts from its parent's
        measure(scratch, "data", "info", "chunked.h5")
        measure(scratch, "train", "vct", "--data", "big.npy", "--steps", "300")
