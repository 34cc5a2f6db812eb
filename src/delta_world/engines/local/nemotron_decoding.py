"""A lean decoder for NemotronH on a CPU, where a small model's step in transformers is mostly overhead.

Prompts go through the model's own full pass. Each layer's state is worked out from the projections seen on the way, and
single steps then follow the layer's definition, on the model's own weights.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from delta_world.engines.local.network import Network, by_length, pad

_PREFILL_TOKENS = 2048
"""Passes of about this size stay in the processor's cache."""
_SPARE_POSITIONS = 16


class NemotronDecoder:
    """A `Decoder`."""

    @torch.inference_mode()
    def __init__(self, network: Network, prompts: Sequence[Sequence[int]]) -> None:
        self._body = network.model.base_model
        self._rows = len(prompts)
        self._states: dict[Any, _MambaState | _AttentionState] = {}
        for mixer in (layer.mixer for layer in self._body.layers):
            if hasattr(mixer, "in_proj"):
                self._states[mixer] = _MambaState(mixer, self._rows)
            elif hasattr(mixer, "q_proj"):
                self._states[mixer] = _AttentionState(mixer, [len(prompt) for prompt in prompts])
        self.hidden = torch.empty(self._rows, network.model.config.hidden_size)
        for rows in by_length(dict(enumerate(map(len, prompts))), _PREFILL_TOKENS):
            self._prefill(network, rows, [prompts[row] for row in rows])

    @torch.inference_mode()
    def advance(self, rows: Sequence[int], tokens: Sequence[int]) -> None:
        if list(rows) != list(range(self._rows)):
            self._rows = len(rows)
            for state in self._states.values():
                state.select(torch.tensor(rows))
        hidden = self._body.embeddings(torch.tensor(tokens))
        for layer in self._body.layers:
            normed = layer.norm(hidden)
            mixer = layer.mixer
            hidden = hidden + (self._states[mixer].step(normed) if mixer in self._states else mixer(normed))
        self.hidden = self._body.norm_f(hidden)

    def _prefill(self, network: Network, rows: list[int], prompts: list[Sequence[int]]) -> None:
        seen: dict[Any, Tensor] = {}
        with ExitStack() as hooks:
            for projection in (module for state in self._states.values() for module in state.projections):
                hooks.enter_context(projection.register_forward_hook(lambda key, _, out: seen.update({key: out})))
            hidden, _ = network.run_body(input_ids=pad(prompts, network.device), use_cache=False)
        lengths = torch.tensor([len(prompt) for prompt in prompts])
        self.hidden[rows] = hidden[torch.arange(len(rows)), lengths - 1]
        for state in self._states.values():
            state.fill(rows, lengths, [seen[module] for module in state.projections])


class _MambaState:
    """Mamba-2: state ← exp(dt·A) · state + dt · x ⊗ B, and y = state · C + D · x, after a short convolution."""

    def __init__(self, mixer: Any, rows: int) -> None:
        self.projections = [mixer.in_proj]
        self._mixer = mixer
        self._heads = (mixer.n_groups, mixer.num_heads // mixer.n_groups)
        self._a = -mixer.A_log.exp().view(self._heads)
        self._kernel = mixer.conv1d.weight[:, 0].T.contiguous()
        self._bias = mixer.conv1d.bias if mixer.conv1d.bias is not None else 0.0
        self._window = torch.empty(rows, *self._kernel.shape)
        self._state = torch.empty(rows, *self._heads, mixer.head_dim, mixer.ssm_state_size)

    def fill(self, rows: list[int], lengths: Tensor, projected: list[Tensor]) -> None:
        _, inputs, dt = self._split(projected[0])
        width, taps = inputs.shape[1], len(self._kernel)
        inputs = functional.pad(inputs, (0, 0, taps - 1, 0))
        self._window[rows] = inputs[torch.arange(len(rows))[:, None], lengths[:, None] - 1 + torch.arange(taps)]
        convolved = inputs[:, :width] * self._kernel[0]
        for tap in range(1, taps):
            convolved.addcmul_(inputs[:, tap : tap + width], self._kernel[tap])
        x, b, _ = self._activate(convolved)
        # With dt = 0, padding neither adds to the state nor decays it.
        dt = dt * (torch.arange(width) < lengths[:, None])[..., None, None]
        later = dt.flip(1).cumsum(1).flip(1) - dt
        self._state[rows] = torch.einsum("btghp,btgn->bghpn", x * (dt * (later * self._a).exp())[..., None], b)

    def select(self, rows: Tensor) -> None:
        self._window, self._state = self._window.index_select(0, rows), self._state.index_select(0, rows)

    def step(self, hidden: Tensor) -> Tensor:
        mixer = self._mixer
        gate, inputs, dt = self._split(mixer.in_proj(hidden))
        self._window = torch.cat([self._window[:, 1:], inputs[:, None]], 1)
        x, b, c = self._activate((self._window * self._kernel).sum(1))
        self._state.mul_((dt * self._a).exp()[..., None, None])
        self._state.addcmul_((x * dt[..., None])[..., None], b[:, :, None, None])
        y = (self._state * c[:, :, None, None]).sum(-1).addcmul_(x, mixer.D.view(*self._heads, 1))
        return mixer.out_proj(mixer.norm(y.flatten(1), gate))

    def _split(self, projected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixer = self._mixer
        gate, inputs, dt = projected.split_with_sizes([mixer.intermediate_size, mixer.conv_dim, mixer.num_heads], -1)
        dt = functional.softplus(dt + mixer.dt_bias).clamp(*mixer.time_step_limit)
        return gate, inputs, dt.unflatten(-1, self._heads)

    def _activate(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mixer, lead = self._mixer, convolved.shape[:-1]
        size = mixer.n_groups * mixer.ssm_state_size
        x, b, c = mixer.act(convolved + self._bias).split_with_sizes([mixer.intermediate_size, size, size], -1)
        return x.view(*lead, *self._heads, -1), b.view(*lead, mixer.n_groups, -1), c.view(*lead, mixer.n_groups, -1)


class _AttentionState:
    """Keys and values. NemotronH's attention knows no positions, so the masked gap after a short prompt is harmless."""

    def __init__(self, mixer: Any, lengths: list[int]) -> None:
        self.projections = [mixer.k_proj, mixer.v_proj]
        self._mixer = mixer
        self._used = max(lengths)
        self._heads = mixer.k_proj.out_features // mixer.head_dim
        shape = (len(lengths), self._heads, self._used + _SPARE_POSITIONS, mixer.head_dim)
        self._stores = [torch.zeros(shape) for _ in self.projections]
        self._mask = torch.zeros(len(lengths), 1, 1, shape[2])

    def fill(self, rows: list[int], lengths: Tensor, projected: list[Tensor]) -> None:
        for store, values in zip(self._stores, projected, strict=True):
            store[rows, :, : values.shape[1]] = values.unflatten(-1, (self._heads, -1)).transpose(1, 2)
        self._mask[rows, 0, 0, : self._used] = torch.where(torch.arange(self._used) < lengths[:, None], 0, -torch.inf)

    def select(self, rows: Tensor) -> None:
        self._stores = [store.index_select(0, rows) for store in self._stores]
        self._mask = self._mask.index_select(0, rows)

    def step(self, hidden: Tensor) -> Tensor:
        mixer, rows = self._mixer, len(hidden)
        if self._used == self._mask.shape[-1]:
            self._stores = [functional.pad(store, (0, 0, 0, _SPARE_POSITIONS)) for store in self._stores]
            self._mask = functional.pad(self._mask, (0, _SPARE_POSITIONS))
        for store, projection in zip(self._stores, self.projections, strict=True):
            store[:, :, self._used] = projection(hidden).view(rows, self._heads, -1)
        self._used += 1
        keys, values = (store[:, :, : self._used] for store in self._stores)
        queries = mixer.q_proj(hidden).view(rows, self._heads, -1, mixer.head_dim)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, self._mask[..., : self._used])
        return mixer.o_proj(mixed.flatten(1))
