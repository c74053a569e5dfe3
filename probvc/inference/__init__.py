"""What to do with a trained model and guide: likelihoods, parses, surprise, samples, edits, swaps and ArviZ."""

from probvc.inference.concepts import swap
from probvc.inference.draws import to_arviz
from probvc.inference.editing import Edit
from probvc.inference.generation import generate, generate_objects
from probvc.inference.likelihood import Importance, importance, nll
from probvc.inference.parsing import likeliest, masks, parse, reconstruct
from probvc.inference.refinement import refine
from probvc.inference.scoring import surprise

__all__ = [
    "Edit",
    "Importance",
    "generate",
    "generate_objects",
    "importance",
    "likeliest",
    "masks",
    "nll",
    "parse",
    "reconstruct",
    "refine",
    "surprise",
    "swap",
    "to_arviz",
]
