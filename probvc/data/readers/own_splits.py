"""The splits that a folder's owner made: by subfolders, by lists of names, or by a column of a table."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from probvc.data.formats.text import read_text
from probvc.data.labels.names import Names
from probvc.data.labels.tables import read_column
from probvc.data.labels.words import IMAGE_WORDS, SPLIT_WORDS, words_of
from probvc.data.notes import Notes, counted, examples
from probvc.data.splits import FEW, SPLITS, split_names
from probvc.errors import InputError

_COLUMNS = {"split", "subset", "partition", "set"}
_LIST_FOLDERS = ("", "splits", "imagesets/segmentation", "imagesets/main", "imagesets")

Splits = dict[str, list[str]]


def own_splits(root: Path, files: Mapping[str, str], others: Sequence[str], notes: Notes) -> Splits | None:
    """The splits that subfolders, lists or a table's column give. `files` has each image's file, by its name."""
    distinct = list(dict.fromkeys(files.values()))
    lists = _lists(others)
    ways = {
        "folders": lambda: _by_folder(distinct),
        "lists": lambda: _by_list(root, distinct, lists),
        "table": lambda: _by_column(root, distinct, others),
    }
    for way, find in ways.items():
        split_of = find()
        splits = {split: [name for name, file in files.items() if split_of.get(file) == split] for split in SPLITS}
        rest = [name for name, file in files.items() if file not in split_of]
        if not splits["train"]:
            splits["train"], rest = rest, []
        if sum(map(bool, splits.values())) < 2:
            continue
        if rest:
            notes.leave_out(f"of every split, {counted(len(rest), 'image')} that none names: {examples(rest)}")
        splits = _completed(splits)
        notes.files.update(lists.values() if way == "lists" else ())
        notes.understood.append(
            f"splits from its own {way}: {', '.join(f'{len(names)} {split}' for split, names in splits.items())}"
        )
        return splits
    return None


def _completed(splits: Splits) -> Splits:
    """A missing split is held out of the training images or, if they are few, is the other held-out one."""
    for missing, other in ("validation", "test"), ("test", "validation"):
        if not splits[missing]:
            if len(splits["train"]) < FEW:
                return splits | {missing: splits[other]}
            held = split_names(splits["train"], missing)
            return splits | {missing: held, "train": sorted(set(splits["train"]) - set(held))}
    return splits


def _by_folder(files: Sequence[str]) -> dict[str, str]:
    """Other words may stand beside the split's, as in stage1_train/, only if another split has the same."""
    marks = {file: _marks(file.rpartition("/")[0]) for file in files}
    splits_beside = defaultdict(set)
    for split, rest in (mark for each in set(marks.values()) for mark in each):
        splits_beside[rest].add(split)
    return {
        file: split
        for file, each in marks.items()
        for split, rest in reversed(each)  # the outermost folder decides: test/train/ holds pictures of trains
        if not rest or len(splits_beside[rest]) > 1
    }


@functools.lru_cache(1024)
def _marks(folder: str) -> tuple[tuple[str, str], ...]:
    """The split that each part of a path names, with its other words."""
    marks = []
    for part in folder.split("/"):
        words = [word for word in words_of(part) if word not in IMAGE_WORDS and word not in ("set", "data")]
        if len(named := [word for word in words if word in SPLIT_WORDS]) == 1:
            marks.append((SPLIT_WORDS[named[0]], " ".join(word for word in words if word not in named)))
    return tuple(marks)


def _lists(others: Sequence[str]) -> dict[str, str]:
    """train.txt and its like, by their split."""
    lists: dict[str, dict[str, str]] = defaultdict(dict)
    for file in others:
        folder, _, name = file.casefold().rpartition("/")
        if name.endswith(".txt") and (split := SPLIT_WORDS.get(name.removesuffix(".txt"))):
            lists[folder][split] = file
    return next((lists[folder] for folder in _LIST_FOLDERS if folder in lists), {})


def _by_list(root: Path, files: Sequence[str], lists: dict[str, str]) -> dict[str, str]:
    """A line names an image, and may go on with its class or its mask."""
    images, split_of = Names(root, files), dict[str, str]()
    for split, file in lists.items():
        for line in filter(str.strip, read_text(root / file).splitlines()):
            image = images.find(line) or images.find(line.split()[0])
            if image is not None and (earlier := split_of.setdefault(image, split)) != split:
                raise InputError(f"{root / file} lists {image}, which is in the {earlier} split too")
    return split_of


def _by_column(root: Path, files: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    cells = read_column(root, files, others, _COLUMNS)
    return {file: SPLIT_WORDS[cell] for file, cell in cells.items() if cell in SPLIT_WORDS}
