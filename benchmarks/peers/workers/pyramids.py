"""Routing Pyramids, with the networks, loss and augmentation of its example for HeLa nuclei.

Its schedules go by epochs. Here its 200 epochs are spread over the seconds that it has.
The rate is the example's; at its class's default of 3e-4 it ended with no instance in the nuclei.
"""

import itertools
import math
import sys
from unittest.mock import patch

import numpy as np
import serving
import torch
from skimage.measure import regionprops

serving.enter("src")

import routing_pyramids as peer  # noqa: E402
from routing_pyramids.augmentation import PhotometricAugmentationConfig  # noqa: E402
from routing_pyramids.data.transforms import QuantileNormalize  # noqa: E402

SECONDS, EPOCHS, WARMUP, RATE, SIDE = float(sys.argv[4]), 200, 10, 1e-4, 128
TILE, MARGIN = 224, 32
WEIGHTS = {"foreground_kl": 1e-2, "background_kl": 5e-2, "flow_l2": 5e-3, "foreground_sparsity": 0.2}

encoder = peer.PyramidFlowEncoder2d(
    in_channels=1, channels=(32, 64, 128, 256), strides=(2, 2, 2), down_blocks=(2, 2, 2, 2), norm="GROUP"
)
decoder = peer.PyramidFlowDecoder2d(
    **dict(in_channels=64, out_channels=1, channels=(64, 128, 64, 32), strides=(2, 2, 2), stage_blocks=(1, 4, 2, 1)),
    **dict(feature_stride=8, transport_predictor="conv", normalize_latent_blend=False, dual_stream=False),
    value_modulation=False,
)
system = peer.PyramidFlowSystem(
    **dict(encoder=encoder, decoder=decoder, latent_dim=64, loss_type="l1", lr=RATE),
    **dict(foreground_latent_hidden_dim=256, background_latent_hidden_dim=32, background_latent_pool_stride=8),
    **{f"{name}_loss_weight": peer.LossWeightSchedule(0, weight, WARMUP) for name, weight in WEIGHTS.items()},
)
vary = PhotometricAugmentationConfig.from_ranges(scale=0.5, shift=0.2, gamma=(0.5, 2.0), noise_std=0.1, apply_prob=0.8)
normalise = QuantileNormalize(clip_quantile_low=0.05)


def prepared(x):
    """It expects one channel, with bright objects."""
    return normalise(1 - grey if (grey := x.mean(1, keepdim=True)).median() > 0.5 else grey)


def instances(x):
    with torch.autocast("cpu"):
        output, shape, _ = system._forward_segmentation_with_model_padding(x)
        maps = {name: output[name] for name in ("center_presence", "layer_transports")}
        limits = {"center_threshold": 0.5, "pixel_mass_threshold": 0.1, "output_hw": shape}
        return regionprops(system.flow_induced_instance_labels(**maps, **limits).pred_labels[0].int().numpy())


def parse(file, zoom):
    """Each instance's centre, with its area for a score. It costs pixels times objects, so it goes tile by tile."""
    x, found = prepared(serving.zoomed(file, zoom)), []
    for corner in itertools.product(*(range(0, side, TILE) for side in x.shape[2:])):
        top, left = (max(0, each - MARGIN) for each in corner)
        for each in instances(x[..., top : corner[0] + TILE + MARGIN, left : corner[1] + TILE + MARGIN]):
            centre = np.add(each.centroid, (top, left)) + 0.5
            if (centre // TILE * TILE == corner).all():
                found.append([*(centre[::-1] / zoom).tolist(), float(each.area)])
    return found


optimizer = system.configure_optimizers()
for x in serving.batches(system, lambda files, zoom: [parse(file, zoom) for file in files], SIDE, prepared):
    epoch = EPOCHS * serving.seconds / SECONDS
    optimizer.param_groups[0]["lr"] = RATE * min(0.01 + epoch / WARMUP, (1 + math.cos(math.pi * epoch / EPOCHS)) / 2)
    with torch.autocast("cpu"), patch.object(type(system), "current_epoch", int(epoch)):
        loss = system._weighted_loss(system._loss_terms(image=(x := vary(x)), output=system(x)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
