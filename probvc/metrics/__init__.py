"""Scores, as plain functions of arrays."""

from probvc.metrics.detection import Detection, match_centres, purity

__all__ = ["Detection", "match_centres", "purity"]
