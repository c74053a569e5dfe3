"""SPACE, in its own training loop, with its published settings for small 3D rooms."""

from unittest.mock import MagicMock, patch

import serving

serving.enter("src", without=["dataset", "vis", "torch.utils.tensorboard"])

from config import cfg  # noqa: E402
from engine import train  # noqa: E402

cfg.merge_from_file("configs/3d_room_small.yaml")
cfg.merge_from_list(["device", "cpu", "resume", False, "train.eval_on", False])
model = train.get_model(cfg)


def detect(x):
    """Only its foreground encoder runs, and each position is its posterior's mean."""
    encoder = model.fg_module.img_encoder
    *_, logits, _, _, shift = encoder(x, model.fg_module.tau)
    return (encoder.offset.flatten(1).T + 0.5 + shift.mean.tanh()) * 2 / cfg.arch.G - 1, logits


loader = MagicMock(__iter__=lambda _: serving.batches(model, serving.parser(detect, 128), 128))
with patch.multiple(train, get_model=lambda _: model, get_dataloader=lambda *_: loader, Checkpointer=MagicMock()):
    train.train(cfg)
