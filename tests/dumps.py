"""Lines of a dump, laid out as NeMo RL 0.7's GRPO writes them: each field a batch of one, and padded."""

GARBAGE = " A Find E проекта E ![ E cereal gam"


def nemo_line(gaps=None, *, layout="PPPAAAOOOOAAAAAAAAAAAAOO", padding=4, **fields):
    """`layout` has a letter a token. `gaps` gives, by position, how far below the sampler the trainer is."""
    mask = [int(letter == "A") for letter in layout] + [0] * padding
    sampler = [-0.75 * sampled for sampled in mask]
    # The trainer scores every token but the first, padding included.
    trainer = [0.0] + [(-0.75 if mask[i] else -20.0) - (gaps or {}).get(i, 0) for i in range(1, len(mask))]
    record = {
        "content": ["Fix the table.", "SELECT 1", "rows=1 ok", GARBAGE if gaps else "Done.", "bye"],
        "rewards": 0.0,
        "input_lengths": len(layout),
        "token_ids": list(range(len(mask))),
        "token_loss_mask": mask,
        "sample_loss_mask": 1.0,
        "advantages": [0.5] * len(mask),
        "generation_logprobs": sampler,
        "prev_logprobs": trainer,
        **fields,
    }
    return {**{key: [value] for key, value in record.items() if value is not None}, "idx": 0}
