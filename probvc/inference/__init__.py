"""What to do with a trained model and guide: likelihoods, parses, MCMC, surprise, samples, edits, masks and text."""

from probvc.inference.comparison import Comparison, compare
from probvc.inference.draws import to_arviz
from probvc.inference.latents import generate, likeliest, reconstruct
from probvc.inference.likelihood import Importance, importance, nll
from probvc.inference.rich.editing import Edit
from probvc.inference.rich.generation import generate_objects
from probvc.inference.rich.parsing import masks, parse
from probvc.inference.rich.refinement import refine
from probvc.inference.rich.sampling.annealing import annealed_nll
from probvc.inference.rich.sampling.chains import mcmc
from probvc.inference.rich.sampling.draws import Draws
from probvc.inference.rich.sampling.simulation import simulate
from probvc.inference.rich.scoring import surprise
from probvc.inference.vct.segmentation import segment
from probvc.inference.vct.swaps import swap
from probvc.inference.vct.text import draw_text, edit_by_text
from probvc.inference.vct.traversals import traverse

__all__ = [
    "Comparison",
    "Draws",
    "Edit",
    "Importance",
    "annealed_nll",
    "compare",
    "draw_text",
    "edit_by_text",
    "generate",
    "generate_objects",
    "importance",
    "likeliest",
    "masks",
    "mcmc",
    "nll",
    "parse",
    "reconstruct",
    "refine",
    "segment",
    "simulate",
    "surprise",
    "swap",
    "to_arviz",
    "traverse",
]
