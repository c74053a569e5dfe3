"""Tell, without labels, when a run among clutter has not found a kind of thing that it can count."""

from collections.abc import Sequence

from probvc.nn.rich.figures import ZOOM, FigureNet
from probvc.nn.rich.tiles import resample
from probvc.training.rich.figures.proposals import iou, proposals
from probvc.training.rich.figures.views import View

_LEAST_SURENESS = 0.7  # of a kind that no example vouches for
_LEAST_AGREEMENT = 0.6
_SMALLER = 0.8


def failure(net: FigureNet, views: Sequence[View], sureness: float) -> tuple[str, bool]:
    """A warning or nothing, and whether the tuned `net` finds anything. `sureness` is its kind's before tuning."""
    (steadiness, found), has_examples = agreement(net, views), any(view.marked.max() > 0 for view in views)
    if not found:
        cause = "the run found nothing"
    elif steadiness < _LEAST_AGREEMENT:
        cause = f"the run has failed: only {steadiness:.0%} of its things are found again in turned images"
    elif sureness < _LEAST_SURENESS and not has_examples:
        cause = "the run has failed: no kind of thing stands out surely from the clutter, so do not trust its counts"
    else:
        return "", True
    advice = "Draw more examples, or label a whole image for probvc teach"
    if not has_examples:
        advice = "Box three things of the kind that you want with probvc examples, and train with --examples"
    return f"{cause}. figures/things.png shows any kinds of thing that it saw. {advice}", bool(found)


def agreement(net: FigureNet, views: Sequence[View]) -> tuple[float, int]:
    """The F1 between the things that `net` sees in some views and in turned, smaller copies; and their number."""
    both = total = 0
    for x in (view.x.to(net.out.weight.device) for view in views):
        height, width = (ZOOM * round(_SMALLER * side / ZOOM) for side in x.mT.shape[2:])
        ours, turned = (proposals(net.read(each)) for each in (x, resample(x.mT, (height, width))))
        a, b = ours.boxes[ours.sureness > 0.3], turned.boxes[turned.sureness > 0.3][:, [1, 0, 3, 2]] / _SMALLER
        both, total = both + int((iou(a[:, None], b) > 0.5).any(1).sum()), total + len(a) + len(b)
    return 2 * both / max(total, 1), total // 2
