"""What to do with a trained model and guide: likelihoods, parses, surprise, samples, edits, masks, text and ArviZ."""

from probvc.inference.concepts import swap
from probvc.inference.draws import to_arviz
from probvc.inference.editing import Edit
from probvc.inference.generation import generate, generate_objects
from probvc.inference.likelihood import Importance, importance, nll
from probvc.inference.parsing import likeliest, masks, parse, reconstruct
from probvc.inference.refinement import refine
from probvc.inference.scoring import surprise
from probvc.inference.segmentation import segment
from probvc.inference.text import draw_text, edit_by_text

__all__ = [
    "Edit",
    "Importance",
    "draw_text",
    "edit_by_text",
    "generate",
    "generate_objects",
    "importance",
    "likeliest",
    "masks",
    "nll",
    "parse",
    "reconstruct",
    "refine",
    "segment",
    "surprise",
    "swap",
    "to_arviz",
]
