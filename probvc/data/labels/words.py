"""The words in the names of files and folders, by which people say what these hold."""

import re

MASK_WORDS = {
    *("mask", "masks", "label", "labels", "lbl", "annotation", "annotations", "ann", "annot"),
    *("seg", "segs", "segm", "segmentation", "segmentations", "instance", "instances"),
    *("gt", "groundtruth", "truth", "target", "targets", "trimap", "trimaps"),
}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpeg", "raw", "rgb", "input", "inputs", "frames", "photos"}
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainset"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "valset", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "testset"], "test"),
}
_WORD = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")


def words_of(name: str) -> list[str]:
    """
    >>> words_of("JPEGImages/cell_mask07")
    ['jpeg', 'images', 'cell', 'mask', '07']
    """
    return [word.casefold() for word in _WORD.findall(name)]
