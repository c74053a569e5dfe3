"""`python -m probvc.train MODEL`, which is `probvc train MODEL`."""

import sys

from probvc.commands import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
