"""GNM, in its own training loop, with its published settings for the arrow room."""

import sys
import tempfile
from unittest.mock import MagicMock, patch

import serving

serving.enter(without=["data", "torchvision.utils", "torch.utils.tensorboard"])

import train  # noqa: E402

with tempfile.TemporaryDirectory() as logs:
    # It resumes from no weights at step 1, since at step 0 it would spend long on pictures for its log.
    sys.argv[1:] = ["--config-file", "config/arrow.yaml", "model_dir", logs, "summary_dir", logs, "last_ckpt", "none"]
    sys.argv += ["log.print_step_freq", str(10**9)]  # nor does it log later
    config = train.get_config()
    model = train.GNM(config[0])

    def detect(x):
        """Only its encoder runs, and each position is its posterior's mean."""
        logits, where, *_ = model.ss_q_z_given_x(model.get_img_enc(x), None, None)
        centres = (model.local_latent_sampler.offset + 0.5 + where[:, 2:].tanh()) * 2 / logits.shape[-1] - 1
        return centres.flatten(2).mT, logits.flatten(2).mT

    with patch.multiple(
        train,
        get_config=lambda: config,
        GNM=lambda _: model,
        Blender=MagicMock(),
        DataLoader=lambda *_, **__: serving.batches(model, serving.parser(detect, 128), 128),
        load_ckpt=lambda *_: (1, 0),
    ):
        train.main()
