"""The trainer of a LoRA adapter on a frozen base model.

An adapter lives for one stage. SFT's is merged into the SFT checkpoint, and RL starts a new one on top of that. So in
RL the model with its adapter switched off is the SFT checkpoint, which is what the KL penalty needs as its reference.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from peft.tuners.lora import Linear, LoraLayer
from torch import Tensor

from delta_world.core.engine import Floats, ScoreRequest
from delta_world.core.errors import UserError
from delta_world.core.settings import Settings
from delta_world.core.settings.engine import OptimizerSettings
from delta_world.engines.local.network import load_pretrained
from delta_world.engines.local.trainer import LocalTrainer, writing

ADAPTER_FOLDER = "adapter"
"""In an export. Beside the merged weights, transformers would apply the adapter to them a second time."""

_ALPHA = 32
"""Updates are scaled by this over the rank, so a good learning rate changes little with the rank."""
_NAME = "default"
_DIGEST_VALUES = 1024


class LoraTrainer(LocalTrainer):
    """`model` is the Hugging Face model, whose linear layers peft has replaced. The adapter is always in float32."""

    def __init__(self, model: str | Path, settings: Settings) -> None:
        self._rank, self._seed = settings.model.lora_rank, settings.seed
        super().__init__(model, settings.engine, settings.optimizer)

    def score(self, requests: Sequence[ScoreRequest], temperature: float, *, reference: bool = False) -> list[Floats]:
        if not reference:
            return super().score(requests, temperature)
        with self._working(), self._peft.disable_adapter():
            return self._score(self.network, requests, temperature)

    def load_reference(self, model: str | Path) -> None:
        if str(model) != self.origin:
            raise UserError(f"With LoRA the reference model is the adapter's base, {self.origin}, and not {model}.")

    def reset(self, model: str | Path, optimizer: OptimizerSettings) -> None:
        loaded, _ = load_pretrained(model, torch.device("cpu"), self.model.dtype)
        with self._working():
            base = self._base_weights()
            for name, weight in loaded.state_dict().items():
                base[name].copy_(weight)
            self._start_adapter()
            self._restart(model, optimizer)

    def export(self, folder: Path) -> None:
        super().export(folder)
        self.write_adapter(folder / ADAPTER_FOLDER)

    def write_base(self, folder: Path) -> None:
        with self._working():
            self._write(folder, self._base_weights())

    def write_adapter(self, folder: Path) -> None:
        origin = Path(self.origin)
        self._peft.peft_config[_NAME].base_model_name_or_path = str(origin.resolve() if origin.is_dir() else origin)
        with self._working(), writing(folder):
            self._peft.save_pretrained(str(folder), save_embedding_layers=False)  # To decide, it would ask the Hub.
            (folder / "README.md").unlink()  # A blank model card.

    def _open(self, source: str | Path, device: torch.device) -> tuple[Any, Any]:
        is_half = device.type == "cuda" and self._settings.precision == "bfloat16"
        self.model, tokenizer = load_pretrained(source, device, torch.bfloat16 if is_half else torch.float32)
        # Mamba's fused kernel reads the weight of `out_proj` and never calls it, so peft refuses to adapt that one.
        mixers = [name for name, module in self.model.named_modules() if hasattr(module, "conv1d")]
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            r=self._rank,
            lora_alpha=_ALPHA,
            target_modules="all-linear",
            exclude_modules=[f"{name}.out_proj" for name in mixers] or None,
        )
        self._peft = peft.get_peft_model(self.model, config).eval()
        self._layers: dict[str, Any] = {n: m for n, m in self.model.named_modules() if isinstance(m, LoraLayer)}
        if not all(isinstance(layer, Linear) for layer in self._layers.values()):
            raise UserError(f"model.lora_rank is for dense models, and {source} has fused experts. Set it to 0.")
        self._start_adapter()
        return self.model, tokenizer

    @torch.no_grad()
    def _start_adapter(self) -> None:
        """As peft does, but from the run's seed and the same on every device."""
        generator = torch.Generator().manual_seed(self._seed)
        for layer in self._layers.values():
            down = layer.lora_A[_NAME].weight
            down.copy_((2 * torch.rand(down.shape, generator=generator) - 1) / down.shape[1] ** 0.5)
            layer.lora_B[_NAME].weight.zero_()
        self.base_digest = _digest(self._base_weights())

    def _base_weights(self) -> dict[str, Tensor]:
        """By the names that they have without an adapter."""
        weights = self.model.state_dict().items()
        return {name.replace(".base_layer.", "."): weight for name, weight in weights if ".lora_" not in name}

    def _saved_weights(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.model.state_dict().items() if ".lora_" in name}

    def _identity(self) -> dict[str, Any]:
        return {**super()._identity(), "base model": self.base_digest}

    @torch.no_grad()
    def _exported_weights(self) -> dict[str, Tensor]:
        """A merged copy in RAM. peft merges in place, and rounding would keep it from restoring the base."""
        weights = self._base_weights()
        generator = torch.Generator(self.network.device).manual_seed(int(self.base_digest[:8], 16))
        for name, layer in self._layers.items():
            base = weights[f"{name}.weight"]
            merged = base.float() + layer.get_delta_weight(_NAME)
            weights[f"{name}.weight"] = (merged if base.dtype == merged.dtype else _round(merged, generator)).cpu()
        return weights


def _round(weight: Tensor, generator: torch.Generator) -> Tensor:
    """Stochastic rounding to bfloat16. RL moves most weights by under half its spacing, which to-nearest would undo."""
    noise = torch.randint(2**16, weight.shape, generator=generator, dtype=torch.int32, device=weight.device)
    return ((weight.view(torch.int32) + noise) & -(2**16)).view(torch.float32).bfloat16()


def _digest(weights: dict[str, Tensor]) -> str:
    """Of evenly spaced values, in bfloat16, so that it is quick and the same on a CPU and a GPU."""
    hashed = hashlib.sha256()
    for _, weight in sorted(weights.items()):
        sampled = weight.flatten()[:: weight.numel() // _DIGEST_VALUES + 1]
        hashed.update(sampled.bfloat16().float().cpu().numpy().tobytes())
    return hashed.hexdigest()
