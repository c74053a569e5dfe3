"""Scores, as plain functions of arrays."""

from probvc.metrics.detection import Detection, match_centres, purity
from probvc.metrics.disentanglement import DCI, betavae, dci, factorvae, mig, principal_components
from probvc.metrics.objects import AveragePrecision, average_precision, score_centres
from probvc.metrics.segmentation import fg_ari, miou, msc
from probvc.metrics.swaps import swap_accuracy

__all__ = [
    "DCI",
    "AveragePrecision",
    "Detection",
    "average_precision",
    "betavae",
    "dci",
    "factorvae",
    "fg_ari",
    "match_centres",
    "mig",
    "miou",
    "msc",
    "principal_components",
    "purity",
    "score_centres",
    "swap_accuracy",
]
