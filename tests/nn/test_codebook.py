import pytest
import torch

from probvc.nn.codebook import Quantiser


def test_dead_codes_restart_and_stay_bounded_with_fewer_vectors_than_codes():
    quantiser, vectors = Quantiser(16, 4, 0.5), (5 + torch.eye(4)[:3]).repeat(10, 1)
    assert len(quantiser.nearest(vectors).unique()) < 3
    for _ in range(400):
        quantiser.restart_idle(vectors)
    torch.testing.assert_close(quantiser(vectors), vectors)
    assert quantiser.entries.abs().max() <= 6


@pytest.mark.parametrize("commitment", [0.0, 0.5])
def test_only_the_commitment_pulls_the_encoder(commitment):
    quantiser, vectors = Quantiser(5, 3, commitment), torch.randn(8, 3, requires_grad=True)
    quantiser.loss(vectors).backward()
    nearest = quantiser.entries[torch.cdist(vectors, quantiser.entries).argmin(1)]
    torch.testing.assert_close(vectors.grad, commitment * 2 * (vectors - nearest).detach() / 24)
    assert quantiser.entries.grad.any()
