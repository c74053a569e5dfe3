"""How much of an image is hidden around any point."""

from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import avg_pool2d

from probvc.config import RICHConfig
from probvc.nn.rich.frames import color_at

Share = Float[Tensor, "images 1 side side"]


def near(chosen: Bool[Tensor, "images 1 side side"], reach: int) -> Tensor:
    """The pixels that lie within `reach` of a `chosen` one."""
    return share_within(chosen.float(), reach) > 0


def part_reach(config: RICHConfig) -> int:
    """In pixels, half the side of a square that the usual part fills."""
    return round(config.levels["part"].size * config.image_size / 4)


def share_within(chosen: Share, reach: int) -> Share:
    """For each pixel, the share of those within `reach` across and down that are `chosen`."""
    for window in (2 * reach + 1, 1), (1, 2 * reach + 1):
        chosen = avg_pool2d(chosen, window, 1, (window[0] // 2, window[1] // 2), count_include_pad=False)
    return chosen


def share_at(share: Share, image: Int[Tensor, " n"], points: Float[Tensor, "n *points 2"]) -> Tensor:
    """At some points of each of these images."""
    return color_at(share[image], points.reshape(len(image), -1, 2)).view(points.shape[:-1])
