"""Every setting, as frozen dataclasses. The command line's flags and `config.json` are made from these.

Nothing here imports torch, so that `--help` is quick. Names outside `__all__` are here for scripts that import them.
"""

from probvc.config.base import Reading, TrainingConfig  # noqa: F401
from probvc.config.registry import configs, default_config, families, model_name  # noqa: F401
from probvc.config.rich import LevelConfig, RICHConfig, RICHTraining, SPAIRTraining
from probvc.config.stored import from_dict  # noqa: F401
from probvc.config.vae import BetaVAEConfig, BetaVAETraining, VAEConfig, VAETraining
from probvc.config.vct import HubConfig, HubTraining, MaskConfig, MaskTraining, TextTraining, VCTConfig, VCTTraining

MODELS, PRESETS = configs(), families()

__all__ = [
    "BetaVAEConfig",
    "BetaVAETraining",
    "HubConfig",
    "HubTraining",
    "LevelConfig",
    "MaskConfig",
    "MaskTraining",
    "RICHConfig",
    "RICHTraining",
    "SPAIRTraining",
    "TextTraining",
    "VAEConfig",
    "VAETraining",
    "VCTConfig",
    "VCTTraining",
    "default_config",
]
