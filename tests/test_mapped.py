import pytest
import torch

from probvc.mapped import on_disk


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_tensors_come_back_as_they_were_whatever_their_strides(dtype):
    parts = [torch.randn(4, 3, rows).to(dtype).permute(2, 1, 0) for rows in (2, 5, 1)]
    torch.testing.assert_close(on_disk(iter(parts)), parts, atol=0, rtol=0)
