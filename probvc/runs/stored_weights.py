"""Bring the `state_dict` that an earlier release stored up to today's modules."""

from typing import Any

import torch
from torch import nn

from probvc.models.program import is_ours

RENAMED: dict[str, dict[str, str | None]] = {
    "RICHGuide": {"reader": "encoder"},
    "RICHModel": {"scenery": "backgrounds"},
    "VotingEncoder": {"untaught": "before"},
    "PixelEncoder": {"untaught": None},  # a new run that starts from a taught one's weights has one encoder
    "TemplateMemory": {"pliancy": "deformation_weight", "rivalry": "usage_bias", "variegation": "color_variance"},
    "Primitive": {"memory": None},  # a second copy of the model's
    "StreamTokenizer": {"volume": "gain"},
    "VCTModel": {"power": "prior.power", "token_variance": "prior.token_variance"},
    "VCTGuide": {"group_of": "dependence.group_of"},
}
"""For each class of module, the stored names of its members, and today's; None for a member that is dropped."""

ADDED_AS_ZEROS = {"BetaVAEGuide": ("centre",), "Spacing": ("counts",)}
"""For each class of module, the buffers that its first runs did not store."""


def migrated(weights: dict[str, Any], module: nn.Module) -> dict[str, Any]:
    """The stored `weights`, as `module.load_state_dict` takes them."""
    weights = dict(weights)
    for path, member in module.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        for kind in filter(is_ours, type(member).__mro__):
            _rename(weights, prefix, RENAMED.get(kind.__name__, {}))
            for name in ADDED_AS_ZEROS.get(kind.__name__, ()):
                weights.setdefault(prefix + name, torch.zeros_like(member.get_buffer(name)))
    return weights


def _rename(weights: dict[str, Any], prefix: str, names: dict[str, str | None]) -> None:
    for old, new in names.items():
        for key in [key for key in weights if f"{key}.".startswith(f"{prefix}{old}.")]:
            value = weights.pop(key)
            if new is not None:
                weights[prefix + new + key.removeprefix(prefix + old)] = value
