import ast
import math
from importlib.resources import files

import pytest
import torch

from delta_world.engines.loss import weighted_loss

INPUTS = ("advantages", "old_logprobs", "reference_logprobs", "w_policy", "w_predict", "w_kl")


def loss_and_gradient(logprobs, clip=0.2, **given):
    logprobs = torch.tensor(logprobs, dtype=torch.float32, requires_grad=True)
    inputs = {name: torch.tensor(given.get(name, 0), dtype=torch.float32).expand_as(logprobs) for name in INPUTS}
    terms = weighted_loss(logprobs, **inputs, clip=clip)
    terms.total.backward()
    return terms, logprobs.grad


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [
        (1.0, 2, -1.0, -1.0),
        (1.1, 2, -1.1, -1.1),
        (1.5, 2, -1.2, 0.0),
        (0.5, 2, -0.5, -0.5),
        (0.9, -2, 0.9, 0.9),
        (0.5, -2, 0.8, 0.0),
        (1.5, -2, 1.5, 1.5),
    ],
)
def test_the_policy_term_is_clipped_only_where_the_ratio_has_moved_with_the_advantage(ratio, advantage, loss, gradient):
    terms, found = loss_and_gradient(
        [math.log(0.4 * ratio)], old_logprobs=math.log(0.4), advantages=advantage, w_policy=0.5
    )
    assert [term.item() for term in terms] == pytest.approx([loss, 0, 0])
    assert found.item() == pytest.approx(gradient)


@pytest.mark.parametrize("old", [-8, -200])
def test_a_rare_token_that_an_earlier_update_raised_does_not_outweigh_the_batch(old):
    terms, gradient = loss_and_gradient([-0.5], old_logprobs=old, advantages=-1, w_policy=1)
    assert (terms.policy.item(), gradient.item()) == pytest.approx((3, 0))


def test_nor_does_the_kl_term_of_a_token_that_an_earlier_update_lowered():
    terms, gradient = loss_and_gradient([-15.0], old_logprobs=-0.1, reference_logprobs=-0.1, w_kl=1)
    assert (terms.kl.item(), gradient.item()) == pytest.approx((1, -1), abs=1e-4)


def test_a_clip_of_one_has_no_lower_bound():
    terms, _ = loss_and_gradient([math.log(0.1)], clip=1.0, advantages=-1, w_policy=1)
    assert terms.policy.item() == pytest.approx(0.1)


def test_the_three_terms_are_summed_over_tokens():
    terms, gradient = loss_and_gradient(
        [math.log(0.5), math.log(0.25), math.log(0.2), math.log(0.4)],
        advantages=[3, 9, 9, 9],
        old_logprobs=[math.log(0.5), 0, math.log(0.2), math.log(0.4)],
        reference_logprobs=[0, 0, math.log(0.4), math.log(0.2)],
        w_policy=[0.1, 0, 0, 0],
        w_predict=[0.01, 0.02, 0, 0],
        w_kl=[0, 0, 0.5, 2],
    )
    assert terms.policy.item() == pytest.approx(-0.3)
    assert terms.predict.item() == pytest.approx(0.0346574, rel=1e-5)  # 0.01 ln 2 + 0.02 ln 4
    assert terms.kl.item() == pytest.approx(0.5397208, rel=1e-5)  # 0.5 (2 − ln 2 − 1) + 2 (0.5 + ln 2 − 1)
    assert terms.total.item() == pytest.approx(0.2743782, rel=1e-5)
    assert gradient.tolist() == pytest.approx([-0.31, -0.02, -0.5, 1.0], rel=1e-5)


def test_lambda_zero_gives_the_gradient_of_grpo_exactly():
    torch.manual_seed(0)
    logprobs = -torch.rand(8, 50)
    old, advantages = logprobs + 0.3 * torch.randn(8, 50), torch.randn(8, 1)
    action = torch.rand(8, 50) < 0.5
    w_policy = action / action.sum(1, keepdim=True) / 8

    def echo_gradient(strength):
        given = {"advantages": advantages, "old_logprobs": old, "w_policy": w_policy, "w_predict": strength * ~action}
        return loss_and_gradient(logprobs.tolist(), **{name: value.tolist() for name, value in given.items()})[1]

    ratio = (logprobs.requires_grad_() - old).exp()
    torch.minimum(w_policy * advantages * ratio, w_policy * advantages * ratio.clamp(0.8, 1.2)).sum().neg().backward()
    assert torch.equal(echo_gradient(0.0), logprobs.grad)
    assert not torch.equal(echo_gradient(0.02), logprobs.grad)


@pytest.mark.parametrize("junk", [-1e4, 1e4, math.inf, math.nan])
def test_what_has_no_weight_cannot_spoil_the_loss(junk):
    terms, gradient = loss_and_gradient(
        [-2.0, -math.inf], advantages=junk, old_logprobs=junk, reference_logprobs=junk, w_predict=[1, 0]
    )
    assert terms.total.item() == 2
    assert gradient.tolist() == [-1, 0]


def test_a_clipped_ratio_may_be_too_large_for_a_float():
    terms, gradient = loss_and_gradient([-1.0, -1.0], old_logprobs=-500, advantages=[1, 0], w_policy=1)
    assert terms.total.item() == pytest.approx(-1.2)
    assert gradient.tolist() == [0, 0]


def test_the_loss_imports_nothing_else_of_ours():
    """It is sent to NeMo RL's workers, which do not have our package."""
    tree = ast.parse(files("delta_world.engines").joinpath("loss.py").read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", node.names[0].name) for node in imports} == {"math", "typing", "torch"}
