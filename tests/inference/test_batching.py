import pytest
import torch

import probvc
from probvc.inference.batching import over_images


@pytest.mark.parametrize("count", [1, 32, 70])
@pytest.mark.parametrize("function", [lambda x: x.amax((1, 2, 3)), lambda x: (255 * x[:, :, ::9, ::9]).long()])
def test_batches_give_what_all_images_at_once_would(count, function):
    source, indices = probvc.data.load("room", "test"), range(count, 0, -1)
    gathered = over_images(function, source, indices, torch.device("cpu"), "")
    torch.testing.assert_close(gathered, function(source.images(indices)), rtol=0, atol=0)
