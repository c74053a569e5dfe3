"""The networks of VCT's runs before format 5, in the places of today's."""

from typing import Any

from probvc.config import VCTConfig
from probvc.guides.vct import HubGuide, TextGuide
from probvc.nn.vct.concepts import ConceptDetokenizer
from probvc.nn.vct.embeddings import Spread
from probvc.nn.vct.image_tokenizers import ImageTokenizer
from probvc.runs.retired.vct import image_tokenizers
from probvc.runs.retired.vct.concepts import PowerPrior, StoredGroups, StreamLift, StreamTokenizer
from probvc.runs.retired.vct.principal import CentredComponents, PosedDetokenizer, PosedTokenizer


def restore(guide: Any) -> None:
    """Give a `VCTGuide` and its model the modules that their config names."""
    model, config, like = guide.model, guide.model.config, next(guide.parameters())
    if not config.retired:
        return
    images, unmixed = (
        model.image_tokenizer if config.generator else _image_tokenizer(config),
        config.retired == "unmixed",
    )
    streams = getattr(images, "streams", (images.features,))
    model.image_tokenizer, images.kinds = images, {}
    model.prior, guide.dependence = (
        PowerPrior(config, (images.outputs,) if unmixed else ()),
        StoredGroups(config.concepts),
    )
    model.detokenizer = (PosedDetokenizer if unmixed else ConceptDetokenizer)(config, images.outputs)
    if config.narrow and not unmixed:
        model.detokenizer.lift = StreamLift(config, len(streams))
    guide.tokenizer = PosedTokenizer(config) if unmixed else StreamTokenizer(config, streams)
    if isinstance(guide, TextGuide):
        guide.teacher = guide.tokenizer
    if isinstance(guide, HubGuide):
        guide.tokenizer = StreamTokenizer(config, widths := (config.hidden,) * len(streams))
        guide.spread = Spread(guide.encoder.shape[0], guide.components.axes.shape[1], config.grid**2, sum(widths))
    guide.to(like)


def _image_tokenizer(config: VCTConfig) -> ImageTokenizer:
    side, grid = config.image_size, config.grid
    if config.retired == "unmixed":
        return CentredComponents(side)
    if config.tokenizer == "patch":
        return image_tokenizers.Patches(side, grid)
    if config.tokenizer == "vq":
        published = config.retired == "published"
        kind = image_tokenizers.PublishedVQAutoencoder if published else image_tokenizers.VQAutoencoder
        return kind(side, grid, config.width, config.codes, config.commitment)
    return image_tokenizers.Autoencoder(side, grid, config.width)
