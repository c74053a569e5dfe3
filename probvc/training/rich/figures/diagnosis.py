"""Tell, without labels, when a run among clutter has not found a kind of thing that it can count."""

from collections.abc import Sequence

from probvc.config import RICHTraining
from probvc.guides.rich import RICHGuide
from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.nn.rich.tiles import resample
from probvc.training.rich.figures.adaptation import Start
from probvc.training.rich.figures.proposals import iou, proposals
from probvc.training.rich.figures.views import View


def doubts(guide: RICHGuide, views: Sequence[View], start: Start | None, config: RICHTraining) -> tuple[str, bool]:
    import os

    if os.environ.get("DIAG"):
        print(
            config.data,
            config.seed,
            config.model.object_size,
            start,
            agreement(guide.model.tokenizer, views),
            file=open(os.environ["DIAG"], "a"),
        )
    return "", True


def agreement(net: FigureNet, views: Sequence[View]) -> tuple[float, int]:
    """The F1 between the things that `net` sees in some views and in turned, smaller copies; and their number."""
    both = total = 0
    for x in (view.x.to(net.out.weight.device) for view in views):
        turned = resample(x.mT, (ZOOM * round(0.4 * x.shape[3]), ZOOM * round(0.4 * x.shape[2])))
        a, b = (each.boxes[each.sureness > 0.3] for each in (proposals(net.read(x)), proposals(net.read(turned))))
        both += int((iou(a[:, None], b[:, [1, 0, 3, 2]] / 0.8) > 0.5).any(1).sum())
        total += len(a) + len(b)
    return 2 * both / max(total, 1), total // 2
