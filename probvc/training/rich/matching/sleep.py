"""The sleep term: how badly the guide's proposers find the nodes of dreams, whose trees are known."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from probvc.nn.rich.frames import relative
from probvc.nn.rich.matching.search import TopDownSearch
from probvc.training.rich.matching.simulation import Dream


def sleep_loss(search: TopDownSearch, dreamt: Dream) -> Tensor:
    """Per dream. Each level's proposer looks through the window of every true node of the level above."""
    count = len(dreamt.images)
    # Of `slots` possible parents, numbered through all of the images, `parent` are present, and seen through `frame`.
    slots, parent, frame = count, torch.arange(count, device=dreamt.images.device), dreamt.images.new_zeros(count, 4)
    loss = frame.new_zeros(())
    for level, (places, size) in enumerate(zip(dreamt.levels, search.sizes, strict=True)):
        present, position = places.present.view(slots, -1), torch.view_as_real(places.position.view(slots, -1))
        dense = search.look(level, dreamt.images, parent // (slots // count), frame)
        children = present[parent], relative(frame[:, None], pad(position[parent], (0, 2)))[..., :2]
        if level == len(search.sizes) - 1:
            looks = dreamt.log_size.view(slots, -1)[parent] - math.log(size), dreamt.color.view(slots, -1, 3)[parent]
            loss = loss + search.proposers[level].loss(dense, *children, looks)
        else:
            loss = loss + search.proposers[level].loss(dense, *children)
            slots, parent = present.numel(), present.flatten().nonzero()[:, 0]
            centre = position.flatten(0, 1)[parent]
            centre = centre + 0.06 * size * torch.randn_like(centre)  # as real glimpses are a little off centre
            frame = pad(pad(centre, (0, 1), value=math.log(size)), (0, 1))
    return loss / count
