"""Lay out public sets of images, which others made and labelled, with fixed splits.

    python benchmarks/real/sets.py CLONES OUT [NAME ...]

CLONES holds clones of the sets' repositories, bare or not, in folders called NAME or OWNER+NAME.
A set of scenes becomes OUT/NAME/{train,val,test}/, of images alone, and OUT/NAME/{val,test}.json, of COCO boxes.
If it has outlines, OUT/NAME/masks/ has a 16-bit label image for each image of val and test.
A set with factors, such as cars3d, becomes OUT/NAME/, in a form that probvc reads.
"""

import sys
from pathlib import Path

from cluttered_sets import apples, colonies, fibres, leaves, monuseg, particles, worms
from factor_sets import ar_faces, cars3d, characters, coil20, coil100
from plain_sets import blood, clevr, coins, nuclei, u2os

PLAIN = nuclei, blood, clevr, u2os, coins
CLUTTERED = monuseg, apples, leaves, worms, fibres, colonies, particles
SETS = {each.__name__: each for each in (*PLAIN, *CLUTTERED, cars3d, characters, coil20, coil100, ar_faces)}

if __name__ == "__main__":
    if len(sys.argv) < 3 or not set(sys.argv[3:]) <= set(SETS):
        sys.exit(f"{__doc__}\nNAME is one of {', '.join(SETS)}.")
    for name in sys.argv[3:] or SETS:
        SETS[name](Path(sys.argv[1]), Path(sys.argv[2]) / name)
        print(name)
