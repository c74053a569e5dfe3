"""Bring the settings of an older format of `config.json` up to today's."""

import copy
import functools
from typing import Any

FORMAT_VERSION = 5

ADDED: dict[int, dict[str, Any]] = {
    2: {
        "conventions": 1,
        "model.generator": None,  # only the later runs of format 1 have it
        "model.likelihood": "gaussian",
        "model.object_size": 0.0,
        "model.scenes": None,
        "model.polarity": None,
        "model.contrast": 0.0,
        "model.noise": 0.0,
        "model.image_shape": None,
        "model.convolutional": False,
        "muon": False,  # the VAE's; VCT's runs all have their own
        "model.tiles": False,
    },
    3: {"channel": None, "z": None, "model.overlap": 0.0, "model.ascent": 0, "model.voting": True},
    4: {
        "model.figure": None,
        "model.things": None,
        "model.part_size": 0.0,
        "model.most_parts": 0,
        "model.turning": False,
        "model.lettering": None,
        "examples": None,
        "features": "facebook/dinov2-small",
    },
    5: {
        "model.stride": 8,
        "model.query_width": 0,
        "model.competition": True,
        "disentangling_weight": 0.0,  # the mask model's
        "spread_weight": 0.0,
        "dependence_weight": 0.0,
    },
}
"""For each format, the settings that it added, with the values under which older runs behave as they did."""

ADDED_TO_SUMMARIES: dict[str, dict[str, Any]] = {"lesson": {"untaught_say": 0.0}, "typical_fit": {"rarest": 0.0}}
"""Likewise, for what a guide keeps beside the settings."""

RENAMED_IN_SUMMARIES = {"processes": None, "sittings": "batch_effects", "doubt": "prior_count"}
"""The names of entries that stored runs may have, and today's; None for one that nothing reads."""


def migrate_summary(name: str, stored: Any) -> Any:
    """What a guide keeps under `name`, as today's code writes it."""
    if not isinstance(stored, dict):
        return stored
    entries = ((RENAMED_IN_SUMMARIES.get(key, key), migrate_summary(key, value)) for key, value in stored.items())
    return ADDED_TO_SUMMARIES.get(name, {}) | {key: value for key, value in entries if key}


def migrate(settings: dict[str, Any], version: int, defaults: Any) -> dict[str, Any]:
    """The `settings` of format `version`, with whichever later ones its model's config, `defaults`, has."""
    settings = copy.deepcopy(settings)
    for later in range(version + 1, FORMAT_VERSION + 1):
        for key, value in ADDED[later].items():
            *parents, name = key.split(".")
            if hasattr(functools.reduce(lambda config, parent: getattr(config, parent, None), parents, defaults), name):
                functools.reduce(dict.__getitem__, parents, settings).setdefault(name, value)
    if version < 4 and settings["model"].get("tiles"):
        settings["model"] |= {"figure": False, "lettering": False}
    if version < 5 and "tokenizer" in settings["model"]:
        return _with_retired_networks(settings)
    return _with_one_guide(settings, version) if "sleep_weight" in settings else settings


def _with_one_guide(settings: dict[str, Any], version: int) -> dict[str, Any]:
    """RICH's settings, less those of the matching guide's trainer, and with the name of any retired guide."""
    model = settings["model"]
    matching = model.pop("guide", "matching") == "matching"
    if version < 3 and model.get("tiles"):
        model["noise"] = model["noise"] or 1.0
    model["retired"] = "matching" if matching else "tree" if version < 3 and not model.get("tiles") else None
    return {name: value for name, value in settings.items() if name not in ("sleep_weight", "dreams", "occlusion")}


def _with_retired_networks(settings: dict[str, Any]) -> dict[str, Any]:
    """VCT's settings, less those of its earlier trainers, and with the name of the networks that it had."""
    model = settings["model"]
    if model.pop("as_published", False):
        model |= {"retired": "published", "query_width": model["hidden"] // 2}
    elif model["tokenizer"] == "pca":
        model |= {"retired": "unmixed", "tokenizer": "patch", "detokenizer": "concept"}
    else:
        model["retired"] = "compact"
    gone = "information_weight", "palette_weight", "prune"
    return {name: value for name, value in settings.items() if name not in gone}
