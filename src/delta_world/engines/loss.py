"""The one loss of supervised training, GRPO, ECHO and GRPO with a KL penalty. It imports only torch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_DUAL_CLIP = 3.0
"""Where A < 0 the clip leaves r unbounded, and a rare token that an earlier update raised would outweigh the batch."""


class LossTerms(NamedTuple):
    """The three terms, each summed over tokens."""

    policy: Tensor
    predict: Tensor
    kl: Tensor

    @property
    def total(self) -> Tensor:
        return self.policy + self.predict + self.kl


def weighted_loss(
    logprobs: Tensor,
    *,
    advantages: Tensor,
    old_logprobs: Tensor,
    reference_logprobs: Tensor,
    w_policy: Tensor,
    w_predict: Tensor,
    w_kl: Tensor,
    clip: float,
) -> LossTerms:
    """Σ − w_policy · min(r·A, clip(r)·A) − w_predict · log p + w_kl · r · k3, over tensors of one shape.

    r = exp(log p − old) but at most 3, and k3 = exp(d) − d − 1 with d = reference − log p. Nothing is averaged here, so
    the loss of a batch is the sum of the losses of its parts. Where a term has no weight its inputs may hold anything,
    NaN included.

    k3 is an estimate for tokens drawn from p, and grows as 1 / p on one that an earlier update has made unlikely. Its
    r, which takes no gradient, corrects for that.
    """
    advantages = _where_weighted(w_policy, advantages)
    moved = (logprobs - old_logprobs).clamp(max=math.log(_DUAL_CLIP))
    log_ratio = _where_weighted(w_policy * advantages, moved)
    # The minimum bounds r from above where A > 0 and from below where A < 0. Bounding log r instead keeps a clipped
    # token's exp from overflowing, which would turn its zero gradient into NaN.
    floor = math.log1p(-clip) if clip < 1 else -math.inf
    bounded = torch.where(advantages > 0, log_ratio.clamp(max=math.log1p(clip)), log_ratio.clamp(min=floor))
    gap, ratio = _where_weighted(w_kl, reference_logprobs - logprobs), _where_weighted(w_kl, moved.detach()).exp()
    return LossTerms(
        policy=-(w_policy * advantages * bounded.exp()).sum(),
        predict=-(w_predict * _where_weighted(w_predict, logprobs)).sum(),
        kl=(w_kl * ratio * (gap.expm1() - gap)).sum(),
    )


def _where_weighted(weights: Tensor, values: Tensor) -> Tensor:
    return torch.where(weights != 0, values, 0.0)
