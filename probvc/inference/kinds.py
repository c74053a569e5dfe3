"""Refuse a guide of the wrong kind by name, before it fails somewhere deep inside."""

from probvc.errors import InputError
from probvc.guides.rich import RefinedGuide, RICHGuide
from probvc.guides.vct.concepts import ConceptGuide
from probvc.models.rich import RICHModel

TreeGuide = RICHGuide | RefinedGuide


def need_trees(guide: object, use: str) -> None:
    if not isinstance(guide, TreeGuide):
        raise InputError(f"{use} needs the guide of a RICH run, not a {type(guide).__name__}")


def is_tiled(program: object) -> bool:
    """Whether this is a RICH model, or a guide of one, whose cells tile images of any shape."""
    model = getattr(program, "model", program)
    return isinstance(model, RICHModel) and model.config.tiled


def need_concepts(guide: object, use: str) -> None:
    if not isinstance(guide, ConceptGuide):
        raise InputError(f"{use} needs the guide of a VCT run, not a {type(guide).__name__}")
