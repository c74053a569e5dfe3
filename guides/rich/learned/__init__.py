"""The `learned` guide's encoder."""

from probvc.guides.rich.learned.encoder import LearnedEncoder

__all__ = ["LearnedEncoder"]
