import torch

from probvc.nn.optimizer import Optimizer, orthogonalise


def test_muon_steps_along_the_orthogonalised_gradient_and_leaves_the_rest_to_adam():
    gradient = torch.randn(20, 50)
    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    assert (left.T @ orthogonalise(gradient[None])[0] @ right.T - torch.eye(20)).abs().max() < 0.35

    wide, tall, ours, theirs = (torch.nn.Parameter(torch.zeros(shape)) for shape in [(20, 50), (50, 5, 2, 2), 3, 3])
    wide.grad, tall.grad, ours.grad, theirs.grad = gradient, gradient.T.reshape(tall.shape), *torch.ones(2, 3)
    Optimizer([{"params": [wide, tall], "muon": True}, {"params": [ours]}]).step()
    torch.optim.Adam([theirs]).step()
    torch.testing.assert_close(wide.data, -2e-4 * 50**0.5 * orthogonalise(gradient[None])[0])
    torch.testing.assert_close(tall.data.flatten(1).T, wide.data)
    torch.testing.assert_close(ours, theirs)
