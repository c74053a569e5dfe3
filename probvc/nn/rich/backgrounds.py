"""The background of a real image: one of a few remembered scenes, or none, under uneven light."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.functional import one_hot

from probvc.config.rich import Polarity
from probvc.nn.networks import principal_axes
from probvc.nn.rich.contrast import OPPONENTS, Planes, from_contrast, levels, to_contrast
from probvc.nn.rich.lighting import TERMS, Weights, fit_light, light
from probvc.nn.rich.tiles import Shape, resample

_UNIT_SPREAD = 0.5  # the prior deviation of an image's log unit of contrast
_WEAKEST, _STRONGEST = 0.6, 1.5  # the contrasts between which an image's usual object is shown
_NOISIEST = 0.025  # the contrast to which a dim image's noise may be raised
_LEAST_TINT = 0.001  # a quarter of a grey level
_LEAST_SPREAD = 0.02  # of the light along any axis, so that images from another day stay possible


class Backdrop(NamedTuple):
    """What lies behind the nodes, in the shape of the model's plates."""

    image: Planes
    unit: Tensor = torch.ones(1, 1, 1)
    """The difference from it that counts as a contrast of 1: for each image, or for each pixel."""

    def contrast_of(self, x: Planes) -> Planes:
        return to_contrast((x - self.image) / self.unit)

    def with_contrast(self, contrast: Planes) -> Planes:
        """The inverse of `contrast_of`."""
        return self.image + self.unit * from_contrast(contrast)


class Separation(NamedTuple):
    """The likeliest background of each image, and what is left."""

    scene: Int[Tensor, " n"]
    switch_logits: Float[Tensor, "n height width"]
    light: Weights
    difference: Float[Tensor, "n 3 height width"]


class Backgrounds(nn.Module):
    """background = scenes[addr, switch] + light(mean[addr] + z · components).

    Scene 0 is blank. Each pixel of a scene has two colours, for things that come and go there.
    All of this is estimated before training and then held, or it would learn to swallow objects.
    """

    dim = 3 * TERMS
    scenes: Float[Tensor, "scenes 2 3 height width"]
    switch_probs: Float[Tensor, "scenes height width"]
    scene_logits: Float[Tensor, " scenes"]
    mean: Weights
    components: Float[Tensor, "dim 3 terms"]

    def __init__(self, scenes: int, shape: Shape, polarity: Polarity, usual_unit: float) -> None:
        super().__init__()
        self.polarity, self.usual_unit, self.has_scenes = polarity, usual_unit, scenes > 0
        shape = shape if scenes else (1, 1)
        self.register_buffer("scenes", torch.zeros(1 + scenes, 2, 3, *shape))
        self.register_buffer("switch_probs", torch.zeros(1 + scenes, *shape))
        self.register_buffer("scene_logits", torch.zeros(1 + scenes))
        self.register_buffer("mean", torch.zeros(1 + scenes, 3, TERMS))
        self.register_buffer("components", 0.1 * torch.eye(self.dim).view(-1, 3, TERMS))

    def forward(self, addr: Tensor, switch: Tensor, z: Tensor, shape: Shape) -> Float[Tensor, "*n 3 height width"]:
        """From a one-hot `addr` [*n, scenes], `switch` [*n, height, width] and `z` [*n, dim]."""
        field = light(torch.tensordot(addr, self.mean, 1) + torch.tensordot(z, self.components, 1), shape)
        if not self.has_scenes:
            return field
        usual, other = resample(torch.tensordot(addr, self.scenes, 1), shape).unbind(-4)
        return field + usual + switch[..., None, :, :] * (other - usual)

    @property
    def is_grey(self) -> bool:
        """Whether the backgrounds that were learned are equal in every channel, as those of grey images are."""
        return bool((self.mean - self.mean[:, :1]).abs().max() < 1e-4 * self.mean.abs().max())

    def switch_logits(self, addr: Float[Tensor, "*n scenes"], shape: Shape) -> Float[Tensor, "*n height width"]:
        return resample(torch.tensordot(addr, self.switch_probs, 1)[..., None, :, :], shape)[..., 0, :, :].logit(1e-7)

    def unit(self, z: Float[Tensor, "*n 1"]) -> Float[Tensor, "*n 1 1 1"]:
        """The difference from the background that counts as a contrast of 1."""
        return self.usual_unit * (_UNIT_SPREAD * z).exp()[..., None, None]

    @torch.no_grad()
    def separate(self, x: Float[Tensor, "n 3 height width"]) -> Separation:
        if self.has_scenes:
            return self._separate_from_scenes(x)
        shape, weights = (x.shape[2], x.shape[3]), fit_light(x, self.polarity)
        never = self.switch_probs.logit(1e-7).expand(len(x), *shape)
        return Separation(x.new_zeros(len(x), dtype=torch.long), never, weights, x - light(weights, shape))

    def _separate_from_scenes(self, x: Tensor) -> Separation:
        shape, scene = (x.shape[2], x.shape[3]), self._nearest_scene(x)
        usual, other = resample(self.scenes[scene], shape).unbind(1)
        weights = fit_light(x - usual, self.polarity)
        difference = x - usual - light(weights, shape)
        switched = difference + usual - other
        evidence = (difference.square() - switched.square()).sum(1) / (2 * (0.03 * self.usual_unit) ** 2)
        logits = self.switch_logits(one_hot(scene, len(self.scenes)).to(x), shape) + evidence.clamp(-30, 30)
        on: Bool[Tensor, "n 1 height width"] = logits[:, None] > 0
        return Separation(scene, logits, weights, switched.where(on, difference))

    def standardise(self, difference: Tensor) -> tuple[Float[Tensor, "n 1"], Float[Tensor, "n 3 height width"]]:
        """Each image's z for `unit`, and its contrast."""
        z = self.z_unit(difference)
        return z, to_contrast(difference / self.unit(z))

    def z_unit(self, difference: Tensor) -> Float[Tensor, "n 1"]:
        """Halfway between each image's own unit and the usual one, so that an empty image does not show its noise.

        But no exposure may put the usual object beyond the contrasts that the guide knows, unless it is lost in noise.
        """
        own, common, noise = (level / self.usual_unit for level in levels(difference))
        largest = (own / _WEAKEST).maximum(noise / _NOISIEST)
        unit = own.clamp(min=0.2).sqrt().clamp(common / _STRONGEST, largest)
        return unit.log()[:, None] / _UNIT_SPREAD

    def z_light(self, found: Separation) -> Float[Tensor, "n dim"]:
        """The components are orthogonal, so each projects on its own."""
        axes = self.components.flatten(1)
        return (found.light - self.mean[found.scene]).flatten(1) @ axes.T / axes.square().sum(1)

    @torch.no_grad()
    def learn_prior(self, scene: Int[Tensor, " n"], weights: Weights) -> None:
        """Take the scenes' shares, and the mean and principal components of the light, from some separations."""
        members = one_hot(scene, len(self.scenes)).to(weights)
        self.scene_logits.copy_((members.sum(0) + 1e-3).log())
        self.mean.copy_(torch.tensordot(members.T / members.sum(0).clamp(min=1)[:, None], weights, 1))
        deviations = weights - self.mean[scene]
        principal = principal_axes(deviations.flatten(1), _LEAST_SPREAD**2)
        if self.is_grey:  # then no light is tinted
            grey = principal_axes(math.sqrt(3) * deviations[:, 0], _LEAST_SPREAD**2)
            along = torch.stack([grey, *[_LEAST_TINT * torch.eye(TERMS).to(grey)] * 2])
            principal = along[:, :, None] * OPPONENTS.to(grey)[:, None, :, None]
        self.components.copy_(principal.reshape_as(self.components))

    def _nearest_scene(self, x: Tensor) -> Tensor:
        shape = (min(x.shape[2], 64), min(x.shape[3], 64))
        errors = (resample(x, shape)[:, None] - resample(self.scenes[:, 0], shape)).flatten(3)
        return (errors - errors.median(3, keepdim=True).values).abs().sum((2, 3)).argmin(1)


def memory_shape(image_shape: Shape, seen_as: Shape) -> Shape:
    """Scenes are kept at the model's scale, unless the images' own is smaller."""
    return min(image_shape, seen_as, key=math.prod)
