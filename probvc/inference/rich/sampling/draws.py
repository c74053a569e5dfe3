"""What `mcmc` returns: the draws as tensors, as scenes, as the records of `samples.jsonl`, and for ArviZ."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from jaxtyping import Float, Int
from pyro import poutine
from torch import Tensor

from probvc.data.source import unletterbox_labels
from probvc.errors import whole_number
from probvc.guides.rich.kinds import Kinds
from probvc.inference.arguments import Callee, unwrapped
from probvc.inference.draws import arviz_data, dims_of, only_present
from probvc.inference.latents import mask_option
from probvc.inference.rich.display import Parse, Parses
from probvc.inference.rich.parsing import outlines_in
from probvc.inference.rich.square.trees import Pixels, add_boxes, masks_of, tree_records
from probvc.inference.rich.tiled.assembly import assembled
from probvc.models.rich import RICHModel, Scene
from probvc.nn.rich.nodes import Nodes, alive
from probvc.nn.rich.tiles import Shape


class Draws(Mapping[str, Tensor]):
    """Posterior trees, from `mcmc`: each latent site's values [samples, images, ...], by its name.

    The draws take turns among the chains. An absent node's latents mean nothing.

    Args:
        sites: Each one's values [sweeps, chains, images, ...], and the `log_joint`.
        samples: How many of those draws there are to be.
        model: The model, with any handlers around it.
        guide: Its guide.
        x: The images.
        pixel_mask: Any mask of their visible pixels.
        traced: The sites that the chains moved, as a trace holds them.
    """

    def __init__(
        self,
        sites: dict[str, Tensor],
        samples: int,
        model: Callee,
        guide: Callee,
        x: Tensor,
        pixel_mask: Tensor | None,
        traced: dict[str, Any],
    ) -> None:
        self._sites, self._samples, self._log_joint = sites, samples, sites.pop("log_joint")
        self._program, self._guide, self._x, self._pixel_mask = model, unwrapped(guide), x, pixel_mask
        self._model: RICHModel = unwrapped(model)
        self._traced = traced

    def __getitem__(self, name: str) -> Tensor:
        return self._in_turn(self._sites[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._sites)

    def __len__(self) -> int:
        return len(self._sites)

    @property
    def log_joint(self) -> Float[Tensor, "samples images"]:
        """log p(x, z) of each draw."""
        return self._in_turn(self._log_joint)

    @property
    def counts(self) -> dict[str, Int[Tensor, "samples images"]]:
        """The number of nodes in each draw, by the name of their level."""
        return {name: self._in_turn(each) for name, each in self._counts().items()}

    @torch.no_grad()
    def scene(self, draw: int) -> Scene:
        """One draw of every image.

        Args:
            draw: Its number, from 0.

        Returns:
            Its `nodes`, and the `image` [n, 3, H, W] that they render to, hidden pixels included.
        """
        draw = whole_number(draw, "draw", least=0, most=self._samples - 1)
        program = self._model.forward if self._program is self._model else self._program  # as `Target` calls it
        given = poutine.condition(program, {name: values[draw] for name, values in self.items()})
        with self._model.using("hard"):
            return given(self._x, **mask_option(self._pixel_mask))

    def parse(self, draw: int) -> list[dict[str, Any]]:
        """One draw of every image, as `parse` describes a tree. A notebook shows it as a picture.

        Args:
            draw: Its number, from 0.

        Returns:
            For each image its `width`, `height` and `objects`.
        """
        model, x, kinds = self._model, self._x.nan_to_num(), getattr(self._guide, "kinds", None)
        scenes = drawn_records(model, kinds, self.scene(draw).nodes, x, (x.shape[2], x.shape[3]))
        return Parses(Parse(scene, image, model.config.tiled) for scene, image in zip(scenes, x, strict=True))

    def to_arviz(self) -> Any:
        """The chains, as an `InferenceData` (ArviZ 0.x) or a `DataTree` (1.x).

        Returns:
            A `posterior` with each site, which is NaN where its node is absent. Nodes may trade cells, so R-hat and
            ESS are best read from its `log_joint` and its counts, such as `object_count` and `part_count`.
        """
        scenes = {"log_joint": self._log_joint} | {f"{name}_count": each for name, each in self._counts().items()}
        posterior, dims = dict(scenes), {name: ["scene"] for name in scenes}
        for name, site in self._traced.items():
            # Plates nest, so the dimensions of those that a site is not in follow the others.
            values, unused = only_present(site, self._sites), 1 + len(site["cond_indep_stack"])
            posterior[name] = values.reshape(*values.shape[:unused], *site["fn"].event_shape)
            dims[name] = dims_of(site, plated=True)
        arrays = {name: each.transpose(0, 1).cpu().numpy() for name, each in posterior.items()}
        return arviz_data({"posterior": arrays}, dims, self._model)

    def _counts(self) -> dict[str, Tensor]:
        names = [level.name for level in self._model.levels]
        present = alive(self._sites[f"{name}_pres"] for name in names)
        return {name: each.flatten(3).sum(3).long() for name, each in zip(names, present, strict=True)}

    def _in_turn(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1)[: self._samples]


@torch.no_grad()
def drawn_records(
    model: RICHModel, kinds: Kinds | None, tree: dict[str, Nodes], x: Tensor, shape: Shape
) -> list[dict[str, Any]]:
    """A drawn `tree` of each of the images `x`, in the pixels of sources that have this `shape`."""
    if model.config.tiled:
        outlines = outlines_in(model, tree, {name: nodes.pres for name, nodes in tree.items()}, x, kinds=kinds)
        return _without_odds([assembled(scene, model.config)[0] for scene in outlines.records(x)])
    scenes = tree_records(tree, {name: nodes.pres for name, nodes in tree.items()}, [Pixels(*shape)] * len(x))
    for scene, labels in zip(scenes, masks_of(model, tree)[0].short().cpu().numpy(), strict=True):
        add_boxes(scene["objects"], unletterbox_labels(labels, *shape))
    return _without_odds(scenes)


def _without_odds(record: Any) -> Any:
    """A draw holds a node or does not, so it has no probabilities and no expected count."""
    if isinstance(record, dict):
        return {key: _without_odds(value) for key, value in record.items() if key not in ("probability", "count")}
    return list(map(_without_odds, record)) if isinstance(record, list) else record
