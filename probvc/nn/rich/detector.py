"""The convolutional network that looks for a node in each cell."""

from torch import Tensor, nn


class _Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


def detector(width: int) -> nn.Sequential:
    """From contrast [n, 3, H, W] to features [n, 2 · width, H / 8, W / 8], each of which sees about 60 pixels."""

    def layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        return [convolution, nn.SiLU()]

    return nn.Sequential(
        *layer(3, width // 2, 2),
        *layer(width // 2, width, 2),
        _Residual(*layer(width, width)),
        *layer(width, 2 * width, 2),
        _Residual(*layer(2 * width, 2 * width)),
        _Residual(*layer(2 * width, 2 * width)),
    )
