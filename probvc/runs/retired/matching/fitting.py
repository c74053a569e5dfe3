"""Fit the templates to each proposed part: pick one and its angle by correlation, then refine by Gauss-Newton.

At sigma 0.3 the true posterior of a part's position is a tenth of a pixel wide, which no small network hits.
Least squares does, and its curvature is the likelihood's precision: what a ladder posterior asks for.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import normalize, pad

from probvc.nn.networks import shrink, ticks
from probvc.nn.rich.frames import TURNS, compose, glimpse, relative, through, turns, wrap
from probvc.nn.rich.hues import HUE_TOLERANCE, same_hue
from probvc.nn.rich.templates import SIDE, TemplateMemory, to_mask


class Fit(NamedTuple):
    """The fitted parts. Scores are log-likelihoods in nats; precisions are the likelihood's curvature."""

    frame: Float[Tensor, "n 4"]
    frame_precision: Float[Tensor, "n 4"]
    color: Float[Tensor, "n 3"]
    shape: Float[Tensor, "n shape_dim"]
    color_precision: Float[Tensor, "n 1"]
    shape_precision: Float[Tensor, "n shape_dim"]
    template_scores: Float[Tensor, "n templates"]
    """Each template at the fitted frame, against the fitted one."""
    turn_scores: Float[Tensor, "n turns"]
    """The fitted template at each further turn, against no turn."""
    gain: Float[Tensor, " n"]
    """The part against an empty window."""
    misfit: Float[Tensor, " n"]
    """A perfect fit against the part."""
    in_front: Float[Tensor, "n n"]
    """Part i in front of part j, against behind it."""


@dataclass(frozen=True)
class _Parts:
    frame: Tensor
    color: Tensor
    shape: Tensor
    template: Tensor
    ground: Tensor  # the background's colour there; `color` is a contrast with it


class _Scale(NamedTuple):
    """The images, and the templates, at one fineness."""

    side: int
    images: Float[Tensor, "images 3 _ _"]
    templates: Float[Tensor, "templates 1+shape_dim side side"]
    turned: Float[Tensor, "templates*turns points"]
    """Each undeformed template's mask at each turn."""
    texture: Float[Tensor, "templates 3 points"] | None


class _View(NamedTuple):
    """What the parts' windows hold, each flattened to side² points."""

    scale: _Scale
    pixels: Float[Tensor, "n 3 points"]
    nats: Float[Tensor, "n points"]  # 1 / σ² for the pixels that a point stands for; 0 beyond the image
    trust: Float[Tensor, "n points"]  # `nats`, less whatever seems to belong to another part
    mask: Float[Tensor, "n points"]
    neighbours: Float[Tensor, "pairs points"]  # for each pair (i, j), j's mask in i's window


class TemplateFitter:
    """Fits `templates` to the parts of a batch of images. Part i lies in image `index[i]`."""

    def __init__(
        self,
        images: Float[Tensor, "images 3 size size"],
        visible: Bool[Tensor, "images 1 size size"] | None,
        index: Int[Tensor, " n"],
        memory: TemplateMemory,
        sigma: float,
        max_angle: float,
    ) -> None:
        self.index, self.turns, templates = index, turns(images), memory.templates()
        turned = to_mask(self._at_each_turn(templates[:, :1]))
        texture = None if memory.textures is None else memory.texture()

        def scale(side: int, images: Tensor) -> _Scale:
            pattern = None if texture is None else shrink(texture, side).flatten(2)
            return _Scale(side, images, shrink(templates, side), shrink(turned, side).flatten(1), pattern)

        self.fine = self.coarse = scale(SIDE, images)
        if visible is None:
            # The search for a template and its angle needs no detail, and takes a quarter of the work without it.
            self.coarse = scale(SIDE // 2, shrink(images, images.shape[-1] // 2))
        self.patterns, self.hue_tolerance = None, torch.full_like(memory.usage_bias, HUE_TOLERANCE)
        if texture is not None and memory.color_variance is not None:
            mask = shrink(turned, SIDE // 2)
            pattern = mask * self._at_each_turn(texture)
            self.patterns = torch.cat([pattern, -mask * pattern, -0.5 * pattern * pattern], 1).flatten(1)
            self.hue_tolerance = HUE_TOLERANCE + 6 * memory.color_variance
        # A near tie goes to the busier template, so that copies of one shape fall out of use.
        self.favour = memory.usage_bias * memory.log_usage()
        self.visible = None if visible is None else visible.to(images.dtype)
        self.sigma, self.max_angle = sigma, max_angle

    def __call__(
        self,
        frame: Float[Tensor, "n 4"],
        color: Float[Tensor, "n 3"],
        solid: Bool[Tensor, " n"],
        ground: Float[Tensor, "n 3"],
    ) -> Fit:
        """Start from the proposed frames and colours. Only `solid` parts may hide the others.

        The images and colours are contrasts with the background, whose colour behind each part is `ground`.
        """
        shape = frame.new_zeros(len(frame), self.fine.templates.shape[1] - 1)
        parts = _Parts(frame, color, shape, torch.zeros_like(self.index), ground)
        pairs = self._overlapping_pairs(frame, solid)
        # A match needs a good position and size, and those need a good match, so the two take turns.
        parts = self._match(parts, self._look(parts, pairs[:, :0], self.coarse))
        parts, _ = self._step(parts, self._look(parts, pairs, self.coarse))
        parts = self._match(parts, self._look(parts, pairs, self.coarse))
        parts, _ = self._step(parts, self._look(parts, pairs, self.fine))
        return self._summarise(parts, self._look(parts, pairs, self.fine), pairs)

    def _at_each_turn(self, patches: Float[Tensor, "templates c _ _"]) -> Float[Tensor, "templates*turns c _ _"]:
        stacked = patches.flatten(0, 1).expand(TURNS, -1, -1, -1)
        turned = through(stacked, pad(-self.turns[:, None], (3, 0)), patches.shape[-1])
        return turned.unflatten(1, patches.shape[:2]).transpose(0, 1).flatten(0, 1)

    def _overlapping_pairs(self, frame: Tensor, solid: Tensor) -> Int[Tensor, "2 pairs"]:
        radius = frame[:, 2].exp()
        close = (frame[:, None, :2] - frame[:, :2]).norm(dim=-1) < 0.9 * (radius[:, None] + radius)
        return (close & (self.index[:, None] == self.index) & solid).fill_diagonal_(False).nonzero().T

    def _look(self, parts: _Parts, pairs: Int[Tensor, "2 pairs"], scale: _Scale) -> _View:
        side = scale.side
        pixels, inside = glimpse(scale.images, self.index, parts.frame, side)
        pixels = pixels.flatten(2)
        if self.visible is not None:
            inside = glimpse(self.visible, self.index, parts.frame, side)[0] > 0.99
        pixels_per_point = (parts.frame[:, 2:3].exp() * self.fine.images.shape[-1] / side) ** 2
        nats = inside.flatten(1) * (pixels_per_point / self.sigma**2)

        layers = scale.templates[parts.template]
        logits = layers[:, :1] + (layers[:, 1:] * parts.shape[..., None, None]).sum(1, keepdim=True)
        i, j = pairs
        neighbours = to_mask(through(logits[j], relative(parts.frame[j], parts.frame[i]), side)).flatten(1)
        unclaimed = torch.ones_like(nats).index_add_(0, i, neighbours, alpha=-2).clamp_(min=0)
        trust = nats * unclaimed * same_hue(pixels, parts.color, self.hue_tolerance)
        return _View(scale, pixels, nats, trust, to_mask(logits).flatten(1), neighbours)

    def _scores(self, parts: _Parts, view: _View) -> Float[Tensor, "n templates turns"]:
        """The log-likelihood of each undeformed template at each further turn, against an empty window."""
        masks, energy = view.scale.turned, parts.color.square().sum(-1, keepdim=True)
        overlap = (view.trust * _along(parts.color, view.pixels)) @ masks.T
        scores = overlap - 0.5 * energy * (view.trust @ (masks * masks).T)
        if self.patterns is not None:
            scores = scores + self._texture_scores(parts, view, self.patterns)
        too_far = wrap(parts.frame[:, 3:] + self.turns).abs() > self.max_angle + 1e-3
        return scores.unflatten(1, (-1, TURNS)) - 1e4 * too_far[:, None]

    def _texture_scores(self, parts: _Parts, view: _View, patterns: Tensor) -> Float[Tensor, "n templates*turns"]:
        """What a texture s adds to `_scores`: the sum of c·s·m (pixel - contrast·m - c·s·m / 2), for a colour c."""
        color = (parts.color + parts.ground)[..., None]
        factors = torch.cat(torch.broadcast_tensors(view.pixels, parts.color[..., None], color), 1)
        weights = (view.trust[:, None] * color.repeat(1, 3, 1) * factors).unflatten(2, (view.scale.side, -1))
        return (2 * view.scale.side / SIDE) ** 2 * shrink(weights, SIDE // 2).flatten(1) @ patterns.T

    def _match(self, parts: _Parts, view: _View) -> _Parts:
        best = (self._scores(parts, view) + self.favour[:, None]).flatten(1).argmax(1)
        angle = wrap(parts.frame[:, 3] + self.turns[best % TURNS])
        frame = torch.cat([parts.frame[:, :3], angle[:, None]], -1)
        return replace(parts, frame=frame, shape=torch.zeros_like(parts.shape), template=best // TURNS)

    def _step(self, parts: _Parts, view: _View) -> tuple[_Parts, Float[Tensor, "n 4+shape_dim"]]:
        """One Gauss-Newton step on the frame and the shape, and the curvature along each."""
        parts = replace(parts, color=self._color(parts, view))
        if view.scale.texture is None:  # all that matters lies along the part's colour, so one channel will do
            seen = _along(normalize(parts.color, dim=-1), view.pixels)[:, None]
            picture = parts.color.norm(dim=-1)[:, None, None] * view.mask[:, None]
        else:
            seen, picture = view.pixels, self._picture(parts, view)
        jacobian = self._jacobian(parts, view, picture)
        weighted = (jacobian * view.trust[:, None, None]).flatten(2)
        curvature, residual = weighted @ jacobian.flatten(2).mT, (seen - picture).flatten(1)
        # The frame is damped, for directions that the image leaves open; z_shape is held by a unit prior.
        damping = pad(curvature.new_full((4,), 100.0), (0, parts.shape.shape[1]), value=1)
        slope = (weighted * residual[:, None]).sum(-1) - pad(parts.shape, (4, 0))
        step = torch.linalg.solve_ex(curvature + damping.diag(), slope).result

        frame = compose(parts.frame, step[:, :4].clamp(-0.12, 0.12))
        frame[:, 3] = wrap(frame[:, 3]).clamp(-self.max_angle, self.max_angle)
        shape = parts.shape + step[:, 4:].clamp(-1.5, 1.5)
        return replace(parts, frame=frame, shape=shape), curvature.diagonal(dim1=1, dim2=2)

    def _color(self, parts: _Parts, view: _View) -> Float[Tensor, "n 3"]:
        foreground = view.trust * view.mask
        if view.scale.texture is not None:
            shortfall = ((view.pixels - self._picture(parts, view)) * foreground[:, None]).sum(-1)
            return parts.color + shortfall / ((foreground * view.mask).sum(-1, keepdim=True) + 1)
        # The brightest points give the colour. Least squares would dim it to suit a blurred template, which
        # would then never sharpen.
        brightness = _along(parts.color / (parts.color.square().sum(-1, keepdim=True) + 0.01), view.pixels)
        foreground = foreground * brightness.clamp_(0, 1.5).square_().square_()
        return ((view.pixels * foreground[:, None]).sum(-1) + parts.color) / (foreground.sum(-1, keepdim=True) + 1)

    def _picture(self, parts: _Parts, view: _View) -> Float[Tensor, "n 3 points"]:
        """What each part adds to the background."""
        color = parts.color[..., None]
        if view.scale.texture is not None:
            color = color + (color + parts.ground[..., None]) * view.scale.texture[parts.template]
        return view.mask[:, None] * color

    def _jacobian(
        self, parts: _Parts, view: _View, picture: Float[Tensor, "n c points"]
    ) -> Float[Tensor, "n 4+shape_dim c points"]:
        """How each picture changes as its frame moves, grows and turns, and with z_shape."""
        side = view.scale.side
        padded, axis = pad(picture.unflatten(2, (side, side)) * (side / 4), (1, 1, 1, 1)), ticks(side, picture)
        by_x, by_y = padded[..., 1:-1, :-2] - padded[..., 1:-1, 2:], padded[..., :-2, 1:-1] - padded[..., 2:, 1:-1]
        by_frame = torch.stack([by_x, by_y, axis * by_x + axis[:, None] * by_y, axis * by_y - axis[:, None] * by_x], 1)
        bends = view.scale.templates[parts.template, 1:].flatten(2) * (1 - view.mask[:, None])
        return torch.cat([by_frame.flatten(3), bends[:, :, None] * picture[:, None]], 1)

    def _summarise(self, parts: _Parts, view: _View, pairs: Int[Tensor, "2 pairs"]) -> Fit:
        fitted, curvature = self._step(parts, view)
        scores = self._scores(parts, view)
        rows = torch.arange(len(scores), device=scores.device)
        turn_scores = scores[rows, parts.template]

        def error(color: Tensor, pixels: Tensor) -> Tensor:
            return 0.5 * (pixels - color).square().sum(1)

        misfit = (view.trust * error(self._picture(fitted, view), view.pixels)).sum(-1)
        gain = 0.5 * (view.trust * view.pixels.square().sum(1)).sum(-1) - misfit
        template_scores = (scores[:, :, 0] + self.favour - (gain + self.favour[parts.template])[:, None]).clamp(-200, 0)
        template_scores[rows, parts.template] = 0

        i, j = pairs
        nearer = error(fitted.color[j, :, None], view.pixels[i]) - error(fitted.color[i, :, None], view.pixels[i])
        in_front = gain.new_zeros(len(gain), len(gain))
        in_front[i, j] = (nearer * view.neighbours * (view.mask * view.nats)[i]).sum(-1)

        by_position = curvature[:, :2].mean(-1, keepdim=True) / (2 * parts.frame[:, 2:3]).exp()
        return Fit(
            frame=fitted.frame,
            frame_precision=torch.cat([by_position, by_position, curvature[:, 2:4]], -1),
            color=fitted.color,
            shape=fitted.shape,
            color_precision=(view.trust * view.mask**2).sum(-1, keepdim=True),
            shape_precision=curvature[:, 4:],
            template_scores=template_scores,
            turn_scores=turn_scores - turn_scores[:, :1],
            gain=gain,
            misfit=misfit,
            in_front=(in_front - in_front.T) / 2,
        )


def _along(color: Float[Tensor, "n 3"], pixels: Float[Tensor, "n 3 points"]) -> Float[Tensor, "n points"]:
    return (color[..., None] * pixels).sum(1)
