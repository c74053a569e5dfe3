"""pythae's β-TCVAE, with the networks, the ten latents and the Bernoulli likelihood of disentanglement_lib."""

import numpy as np
import serving
import torch
from pythae.models import BetaTCVAE, BetaTCVAEConfig
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder
from torch import nn

LATENTS, BETA, RATE = 10, 6.0, 1e-3  # that library's rate of 1e-4 is meant for 300,000 steps
WIDTHS = [(3, 32), (32, 32), (32, 64), (64, 64)]


class Encoder(BaseEncoder):
    def __init__(self):
        super().__init__()
        convolutions = [layer for a, b in WIDTHS for layer in (nn.Conv2d(a, b, 4, 2, 1), nn.ReLU())]
        self.net = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(1024, 256), nn.ReLU())
        self.head = nn.Linear(256, 2 * LATENTS)

    def forward(self, x):
        mean, log_variance = self.head(self.net(x)).chunk(2, 1)
        return ModelOutput(embedding=mean, log_covariance=log_variance)


class Decoder(BaseDecoder):
    def __init__(self):
        super().__init__()
        convolutions = [layer for a, b in WIDTHS[::-1] for layer in (nn.ReLU(), nn.ConvTranspose2d(b, a, 4, 2, 1))]
        dense = nn.Linear(LATENTS, 256), nn.ReLU(), nn.Linear(256, 1024), nn.Unflatten(1, (64, 4, 4))
        self.net = nn.Sequential(*dense, *convolutions, nn.Sigmoid())

    def forward(self, z):
        return ModelOutput(reconstruction=self.net(z))


def encode(file):
    return torch.cat([model.encoder(x).embedding for x in serving.as_batch(np.load(file)).split(100)]).tolist()


config = BetaTCVAEConfig(input_dim=(3, 64, 64), latent_dim=LATENTS, beta=BETA, reconstruction_loss="bce")
model = BetaTCVAE(config, Encoder(), Decoder())
optimizer, count = torch.optim.Adam(model.parameters(), RATE), len(np.load(serving.images_file, mmap_mode="r"))
for x in serving.batches(model, encode):
    optimizer.zero_grad()
    model({"data": x}, dataset_size=count).loss.backward()
    optimizer.step()
