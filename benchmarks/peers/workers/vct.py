"""The authors' VCT, in its own training loop, with its published settings for Shapes3D.

Its VQ-VAE has random weights, since none are published. So this gives the cost of a step, and no codes worth scoring.
"""

import tempfile
from unittest.mock import patch

import serving
import torch

_SETS = [f"data.ground_truth.{name}" for name in ("shapes3d", "mpi3d", "dsprites", "cars3d")]
_OTHERS = ["logger", "dataset", "evaluate", "imageio", "torchvision", "torchvision.utils", "data", "data.ground_truth"]
serving.enter(without=[*_SETS, *_OTHERS])

import gin  # noqa: E402
import main_vct  # noqa: E402
from models.visual_concept_tokenizor import VCT_Decoder, VCT_Encoder  # noqa: E402, TID251

gin.parse_config_file("configs/shapes3d_ce.gin")
for name in "num_steps", "step_lr", "image_energy":
    gin.constant(name, getattr(main_vct.get_args(), name))
gin.parse_config_file("configs/shapes3d_shared.gin")
gin.bind_parameter("get_train_flags.dis_loss", True)

settings = main_vct.get_model_args()
tokenizer = main_vct.VQ_CVAE(settings.hidden, k=settings.k).eval().requires_grad_(False)
encoder = VCT_Encoder(z_index_dim=settings.concepts_num)
decoder = VCT_Decoder(index_num=settings.k, z_index_dim=settings.shape_num, ce_loss=True)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], settings.lr)
loader = ((2 * x - 1, None) for x in serving.batches(encoder))
with tempfile.TemporaryDirectory() as logs, patch.object(torch.Tensor, "cuda", lambda tensor: tensor):
    main_vct.logger.get_dir.return_value = logs
    main_vct.train(loader, tokenizer, decoder, encoder, optimizer, None, None)
