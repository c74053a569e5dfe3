"""All that settles how a path is read."""

from dataclasses import dataclass

from probvc.config.base import CONVENTIONS, Reading, bounded


@dataclass(frozen=True, kw_only=True)
class Options(Reading):
    conventions: int = bounded(CONVENTIONS, 1, CONVENTIONS)
    run_range: tuple[float, float] | None = None
    """The range of the images that a run was trained on. Unlike `range`, it applies only to images like those."""
