import math

import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import TraceMeanField_ELBO
from torch.distributions import kl_divergence

from probvc.distributions import Address, Either, Estimate, GaussianMixture, ImageNormal, Presence, ladder, weight

logit = st.floats(-100, 100)


def log_sigmoid(value):
    return -math.log1p(math.exp(-value))


@given(logit, logit)
def test_presence_kl_is_the_sum_over_both_outcomes(q, p):
    terms = [math.exp(log_sigmoid(s * q)) * (log_sigmoid(s * q) - log_sigmoid(s * p)) for s in (1, -1)]
    kl = kl_divergence(Presence(torch.tensor(q), 0.05), Presence(torch.tensor(p), 0.05))
    assert kl.item() == pytest.approx(sum(terms), rel=1e-4, abs=1e-4)


@given(st.lists(st.tuples(logit, logit), min_size=2, max_size=6))
def test_address_kl_is_the_sum_over_classes(pairs):
    q, p = torch.tensor(pairs, dtype=torch.float64).T.log_softmax(-1)
    kl = kl_divergence(Address(q.float(), 0.05), Address(p.float(), 0.05))
    assert kl.item() == pytest.approx((q.exp() * (q - p)).sum().item(), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("hard", [True, False])
def test_extreme_logits_at_a_low_temperature_stay_finite(hard):
    logits = torch.tensor([-100.0, 0.0, 100.0], requires_grad=True)
    for fn in (Presence(logits, 0.05, hard), Address(logits, 0.05, hard)):
        value = fn.rsample([200])
        (gradient,) = torch.autograd.grad((value * torch.arange(3)).sum() + fn.log_prob(value).sum(), logits)
        assert gradient.isfinite().all()
    assert Presence(logits, 0.05, hard).log_prob(torch.ones(3)).tolist() == pytest.approx([-100, -math.log(2), 0])


def test_hard_samples_follow_the_discrete_law_and_keep_a_gradient():
    logits = torch.tensor([-1.0, 0.5, 2.0], requires_grad=True)
    for fn, probabilities in [
        (Presence(logits, 0.5, True), logits.sigmoid()),
        (Address(logits, 0.5, True), logits.softmax(0)),
    ]:
        value = fn.rsample([20_000])
        assert set(value.unique().tolist()) == {0.0, 1.0}
        torch.testing.assert_close(value.mean(0), probabilities, atol=0.012, rtol=0)
        assert torch.autograd.grad(value[:, 0].sum(), logits)[0][0] > 0


def test_mixture_matches_torch():
    logits, loc, scale = torch.randn(5, 3), torch.randn(3, 2), torch.rand(3, 2) + 0.2
    ours = GaussianMixture(logits, loc, scale)
    theirs = dist.MixtureSameFamily(dist.Categorical(logits=logits), dist.Normal(loc, scale).to_event(1))
    draws = ours.sample([20_000])
    torch.testing.assert_close(ours.log_prob(draws[:9]), theirs.log_prob(draws[:9]))
    torch.testing.assert_close((ours.mean, ours.variance), (theirs.mean, theirs.variance))
    torch.testing.assert_close((draws.mean(0), draws.var(0)), (theirs.mean, theirs.variance), atol=0.05, rtol=0.05)


def test_either_is_the_posterior_where_present_and_the_prior_elsewhere():
    posterior, prior = (dist.Normal(torch.tensor([loc]), scale).to_event(1) for loc, scale in [(3.0, 0.1), (0.0, 1.0)])
    either = Either(torch.tensor([True, False]), posterior, prior)
    expected = dist.Normal(torch.tensor([[3.0], [0.0]]), torch.tensor([[0.1], [1.0]])).to_event(1)
    draws = either.rsample([5000])
    torch.testing.assert_close(either.log_prob(draws), expected.log_prob(draws))
    torch.testing.assert_close((either.mean, either.variance), (expected.mean, expected.variance))
    torch.testing.assert_close((draws.mean(0), draws.std(0)), (expected.mean, expected.stddev), atol=0.05, rtol=0)


@pytest.mark.parametrize("masked", [False, True])
def test_image_likelihood_is_a_normal_over_the_visible_pixels(masked):
    loc, value = torch.rand(4, 2, 3, 5, 6), torch.rand(2, 3, 5, 6)
    visible = torch.rand(2, 1, 5, 6) < (0.5 if masked else 2)
    expected = dist.Normal(loc, 0.3).mask(visible).to_event(3).log_prob(value)
    torch.testing.assert_close(ImageNormal(loc, 0.3, visible if masked else None).log_prob(value), expected)


@given(st.floats(-2, 2), st.floats(0.2, 2), st.floats(-2, 2), st.floats(-4, 4))
def test_ladder_is_bayes_rule_on_a_grid(mean, scale, seen, log_precision):
    grid = torch.linspace(-15, 15, 30_001, dtype=torch.float64)
    mass = (-0.5 * ((grid - mean) / scale) ** 2 - 0.5 * math.exp(log_precision) * (grid - seen) ** 2).softmax(0)
    prior = dist.Normal(torch.tensor([mean]), scale).to_event(1)
    posterior = ladder(prior, Estimate(torch.tensor([seen]), torch.tensor([log_precision])))
    assert posterior.mean.item() == pytest.approx((mass @ grid).item(), abs=1e-4)
    assert posterior.variance.item() == pytest.approx((mass @ grid**2 - (mass @ grid) ** 2).item(), rel=1e-3)


def test_weight_scales_the_kl_accepts_zero_and_has_a_gradient():
    factor = torch.tensor([0.0, 0.25, 1.0], requires_grad=True)

    def program(loc):
        with pyro.plate("nodes", 3), weight(factor):
            pyro.sample("z", dist.Normal(loc, 1.0))

    loss = TraceMeanField_ELBO().differentiable_loss(lambda: program(0.0), lambda: program(2.0))
    assert loss.item() == pytest.approx(1.25 * 2)
    assert torch.autograd.grad(loss, factor)[0].tolist() == pytest.approx([2, 2, 2])


def test_a_batch_of_mixtures_is_torchs():
    logits, loc, scale = torch.randn(2, 3), 10 * torch.arange(6.0).view(2, 3, 1), 0.1 + torch.rand(2, 3, 1)
    ours = GaussianMixture(logits, loc, scale)
    theirs = dist.MixtureSameFamily(dist.Categorical(logits=logits), dist.Normal(loc, scale).to_event(1))
    draws, line = ours.sample([20_000]), torch.linspace(0, 50, 501)[:, None, None].expand(-1, 2, 1)
    torch.testing.assert_close(ours.log_prob(draws), theirs.log_prob(draws))
    torch.testing.assert_close((ours.mean, ours.variance), (theirs.mean, theirs.variance))
    torch.testing.assert_close(draws.mean(0), theirs.mean, atol=0.3, rtol=0)
    torch.testing.assert_close(ours.mode, line[theirs.log_prob(line).argmax(0), 0])
