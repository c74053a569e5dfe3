"""How many images, samples and steps probvc spends around a run, cut down for tests that judge no such estimate."""

from probvc.config.registry import ROWS
from probvc.plots.vct.concepts import factor_matrix
from probvc.training.rich.square.objective import some_of

SMALL = {
    "probvc.commands.train._QUICK_LIKELIHOODS": 2,
    "probvc.metrics.boosting._ROUNDS": 10,
    "probvc.metrics.disentanglement._TRAIN_POINTS": 400,
    "probvc.metrics.disentanglement._TEST_POINTS": 200,
    "probvc.plots.vct.concepts.EXAMPLES": 64,
    "probvc.training.objective._DECODED_IMAGES": 1,  # too few to tell that a tiny run has collapsed
    "probvc.training.rich.figures.likeness.encoder": lambda name: None,  # it would be fetched
    "probvc.training.rich.figures.objective._BATCHES": 4,
    "probvc.training.rich.figures.scale._VIEWS": 4,
    "probvc.training.rich.figures.views._TRIED": 8,
    "probvc.training.rich.pixels.crops._MOST_IMAGES": 16,
    "probvc.training.rich.kinds._MOST_IMAGES": 4,
    "probvc.training.rich.pixels.statistics._IMAGES": 24,
    "probvc.training.rich.typical._MOST_IMAGES": 4,
}


def cut(monkeypatch):
    for name, value in SMALL.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr("probvc.training.rich.square.objective.some_of", lambda images, _: some_of(images, 12))
    monkeypatch.setattr(factor_matrix, "__defaults__", (100,))
    for row in ROWS:
        monkeypatch.setitem(vars(row), "quick_images", 50 if row.quick_images > 1000 else 2)  # factors need 50
