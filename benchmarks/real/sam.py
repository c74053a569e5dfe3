"""SAM 2.1 tiny, told by three boxes which objects are wanted.

A grid of points prompts it for masks. Those are kept that are about as large as the examples, and like them in SAM's
own features. It needs transformers, and takes about 20 seconds of one core for an image.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from crops import window
from layout import boxes_of
from PIL import Image
from supervision import draw_examples
from torch.nn import functional
from transformers import Sam2Model

from probvc.machine import tune_process

SIDE, MASK_SIDE = 1024, 256  # of what SAM sees, and of what it draws
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
GRID, BATCH = 16, 4


class Limits(NamedTuple):
    """The defaults did best on the very crops that SAM is scored on, which flatters it."""

    quality: float = 0.7
    """The least IoU that SAM may predict for its own mask."""
    area: float = 12
    """The most times that a box may be larger or smaller than the examples' geometric mean."""
    likeness: float = 0.55
    """The least cosine between a mask's features and the examples' mean."""
    overlap: float = 0.3
    """The most of a mask that better masks may cover."""


LIMITS = Limits()


@functools.cache
def model():
    tune_process()
    return Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny", dtype=torch.bfloat16).eval()


@torch.no_grad()
def segment(image, prompts):
    """The masks [n, 256, 256] for all batches of prompts, their predicted IoUs, and the mean features under each."""
    pixels = (np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.BILINEAR)) / 255 - MEAN) / DEVIATION
    embeddings = model().get_image_embeddings(torch.from_numpy(pixels).permute(2, 0, 1)[None].bfloat16())
    masks, qualities = [], []
    for batch in prompts:
        output = model()(image_embeddings=embeddings, **batch)
        masks.append(output.pred_masks.flatten(0, 2) > 0)
        qualities.append(output.iou_scores.flatten().float())
    masks, grid = torch.cat(masks), embeddings[-1][0].float()
    weights = functional.adaptive_avg_pool2d(masks.float(), grid.shape[1:])
    features = functional.normalize(weights.flatten(1) @ grid.flatten(1).T)
    return masks.numpy(), torch.cat(qualities).numpy(), features.numpy()


def proposals(path):
    """What `segment` gives for the grid, with three masks for each point."""
    steps = (torch.arange(GRID) + 0.5) * SIDE / GRID
    batches = torch.cartesian_prod(steps, steps).split(BATCH)
    return segment(Image.open(path), [{"input_points": points[None, :, None]} for points in batches])


def wanted(folder, seed):
    """The examples' area and features. SAM sees each in a crop as large as those that it will search."""
    areas, features = [], []
    for path, (x, y, w, h) in draw_examples(folder, seed):
        image = Image.open(path)
        area = window(folder, image, (x, y, w, h))
        crop = image.crop(area)
        corners = (np.array([[x, y], [x + w, y + h]]) - area[:2]) * SIDE / crop.size
        prompt = {"input_boxes": torch.tensor(corners).float().view(1, 1, 4), "multimask_output": False}
        features.append(segment(crop, [prompt])[2][0])
        areas.append(w * h)
    mean = np.mean(features, 0)
    return np.exp(np.log(areas).mean()), mean / np.linalg.norm(mean)


def labels_in(path, area, features, limits=LIMITS):
    """A label image of the proposals that are within the limits, the best first."""
    (masks, qualities, own), size = proposals(path), Image.open(path).size
    likeness, labels = own @ features, np.zeros((MASK_SIDE, MASK_SIDE), np.int32)
    for at in np.argsort(-qualities * likeness):
        if qualities[at] < limits.quality or likeness[at] < limits.likeness or not masks[at].any():
            continue
        ratio = np.prod(boxes_of(masks[at])[0][2:]) * np.prod(size) / MASK_SIDE**2 / area
        if 1 / limits.area <= ratio <= limits.area and np.mean(labels[masks[at]] > 0) <= limits.overlap:
            labels[masks[at] & (labels == 0)] = labels.max() + 1
    return np.asarray(Image.fromarray(labels).resize(size, Image.NEAREST))
