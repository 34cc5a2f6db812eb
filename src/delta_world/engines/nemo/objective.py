"""Our loss as NeMo RL calls it. It is sent to the workers by value, with `engines.loss`, and needs only torch there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from delta_world.engines.loss import weighted_loss

FIELDS = {
    "advantages": "advantages",
    "old_logprobs": "prev_logprobs",
    "reference_logprobs": "reference_policy_logprobs",
    "w_policy": "w_policy",
    "w_predict": "w_predict",
    "w_kl": "w_kl",
}
"""Each array of an `Example`, and its name in NeMo RL's batch."""
METRICS = ("loss", "policy_loss", "predict_loss", "kl_loss")


class WeightedLoss:
    """NeMo RL sums losses and metrics over micro-batches and ranks. Our weights hold all averaging, so that is all."""

    def __init__(self, clip: float) -> None:
        self.clip = clip

    @property
    def input_type(self) -> Any:
        from nemo_rl.algorithms.loss.interfaces import LossInputType

        return LossInputType.LOGPROB

    @property
    def loss_type(self) -> Any:
        from nemo_rl.algorithms.loss.interfaces import LossType

        return LossType.SEQUENCE_LEVEL

    def __call__(
        self,
        next_token_logprobs: Tensor,
        data: Mapping[str, Tensor],
        global_valid_seqs: Tensor | None = None,
        global_valid_toks: Tensor | None = None,
    ) -> tuple[Tensor, dict[str, float]]:
        """`next_token_logprobs` is [B, S-1], and begins at each sequence's second token. `data` is [B, S]."""
        inputs = {ours: data[theirs][:, 1:] for ours, theirs in FIELDS.items()}
        terms = weighted_loss(next_token_logprobs, **inputs, clip=self.clip)
        total = terms.total
        return total, dict(zip(METRICS, torch.stack([total, *terms]).tolist(), strict=True))
