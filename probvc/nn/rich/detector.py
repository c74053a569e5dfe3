"""The convolutional network that looks for a node in each cell."""

from torch import nn

from probvc.nn.networks import Residual


def detector(width: int) -> nn.Sequential:
    """From contrast [n, 3, H, W] to features [n, 2 · width, H / 8, W / 8], each of which sees about 60 pixels."""

    def layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 2 + stride, stride, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        return [convolution, nn.SiLU()]

    return nn.Sequential(
        *layer(3, width // 2, 2),
        *layer(width // 2, width, 2),
        Residual(*layer(width, width)),
        *layer(width, 2 * width, 2),
        Residual(*layer(2 * width, 2 * width)),
        Residual(*layer(2 * width, 2 * width)),
    )
