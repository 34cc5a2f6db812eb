import pytest
import torch
from engine_models import CONFIGS, VOCABULARY, build_model, random_prompts

from delta_world.engines.local import nemotron_decoding
from delta_world.engines.local import network as network_module
from delta_world.engines.local.decoding import CacheDecoder
from delta_world.engines.local.nemotron_decoding import NemotronDecoder
from delta_world.engines.local.network import Network


@pytest.mark.parametrize("rows_per_chunk", [7, 1000])
@pytest.mark.parametrize("architecture", CONFIGS)
def test_the_chunked_head_equals_the_plain_one_in_values_and_gradients(architecture, rows_per_chunk, monkeypatch):
    monkeypatch.setattr(network_module, "LOGITS_PER_CHUNK", rows_per_chunk * VOCABULARY)
    model = build_model(architecture)
    tokens, wanted = torch.randint(VOCABULARY, (3, 21)), torch.rand(3, 21) < 0.5
    everywhere = (model(tokens).logits[:, :-1] / 0.6).log_softmax(-1).gather(2, tokens[:, 1:, None])[..., 0]
    plain, chunked = everywhere[wanted[:, 1:]], Network(model).logprobs(tokens, wanted, 0.6)
    torch.testing.assert_close(chunked, plain)
    gradients = [torch.autograd.grad(values.mean(), list(model.parameters())) for values in (chunked, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["nemotron_h", "gemma2"])
def test_logits_are_made_only_where_wanted_and_never_kept_at_a_large_vocabulary(architecture):
    model = build_model(architecture, vocab_size=131_072)
    network, rows, kept = Network(model), [], []
    model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.numel() // 131_072))

    def keep(tensor):
        kept.append(tensor.shape)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        logprobs = network.logprobs(torch.randint(131_072, (2, 600)), (torch.arange(600) >= 450).expand(2, -1), 1.0)
    assert logprobs.requires_grad
    assert rows == [0, 256, 44]
    assert {shape.numel() for shape in kept if 131_072 in shape} <= {0, model.lm_head.weight.numel()}


@torch.no_grad()
@pytest.mark.parametrize(
    ("decoder_type", "changes"),
    [
        (CacheDecoder, {}),
        (NemotronDecoder, {}),
        (NemotronDecoder, {"n_groups": 1, "num_key_value_heads": 4, "use_conv_bias": False, "conv_kernel": 2}),
        (NemotronDecoder, {"use_bias": True, "time_step_limit": (0.05, 0.1)}),
        (
            NemotronDecoder,
            {"hybrid_override_pattern": "ME*", "moe_intermediate_size": 8, "moe_shared_expert_intermediate_size": 8},
        ),
    ],
)
def test_a_decoder_follows_the_full_pass_as_rows_are_dropped_and_repeated(decoder_type, changes, monkeypatch):
    monkeypatch.setattr(nemotron_decoding, "_PREFILL_TOKENS", 128)  # So that the prompts take several passes.
    monkeypatch.setattr(nemotron_decoding, "_SPARE_POSITIONS", 2)
    model = build_model(**changes)
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)
    network = Network(model)
    rows = random_prompts((1, 3, 40))
    decoder = decoder_type(network, rows)
    for parents in [[0, 1, 2, 3, 4, 5], [2, 0, 0, 1, 4], [1, 2, 3], *[[0, 1, 2]] * 3]:
        tokens = torch.randint(VOCABULARY, (len(parents),)).tolist()
        rows = [[*rows[parent], token] for parent, token in zip(parents, tokens, strict=True)]
        decoder.advance(parents, tokens)
        full = torch.cat([model(torch.tensor([row])).logits[:, -1] for row in rows]).log_softmax(-1)
        torch.testing.assert_close(network.log_softmax(decoder.hidden, 1.0), full, atol=1e-3, rtol=0)
