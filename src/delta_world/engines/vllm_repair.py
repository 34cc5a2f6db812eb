"""Repairs a vLLM before 0.22, whose full CUDA graphs corrupt Mamba's state. Run it with that vLLM's Python.

vLLM replays a decode graph whenever every row of a batch has one token. Its Mamba backend refreshes that graph's state
indices only if no row is flagged as prefilling. The two disagree on a padding row with a stale flag, and on a prompt's
last token in a chunk of its own, and the graph then reads and writes the states of an earlier batch.

With `--check` it changes nothing. Either way it prints vLLM's version, and whether its full graphs are safe, as JSON.
It imports neither vLLM, which takes many seconds, nor Delta World.
"""

import importlib.util
import json
import re
import runpy
import sys
from pathlib import Path

BACKEND = "v1/attention/backends/mamba_attn.py"
REPAIR = """

# Added by Delta World: flag as prefilling only rows that a decode graph cannot run.
_split_by_flags = split_decodes_and_prefills


def split_decodes_and_prefills(batch, **options):
    new_tokens = batch.query_start_loc_cpu.diff()
    padding = new_tokens == 0
    continues_a_state = (new_tokens == 1) & (batch.seq_lens_cpu_upper_bound > 1)
    flags = batch.is_prefilling & ~padding & ~continues_a_state
    return _split_by_flags(batch.replace(is_prefilling=flags), **options)
"""

_REPAIRABLE = (0, 20)
_FIXED_UPSTREAM = (0, 22)


def release(version: str) -> tuple[int, ...]:
    """The major and minor number."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def main(check_only: bool) -> None:
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no vLLM.")
    package = Path(spec.origin).parent
    version, backend = runpy.run_path(str(package / "_version.py"))["__version__"], package / BACKEND
    safe = release(version) >= _FIXED_UPSTREAM or (backend.exists() and REPAIR in backend.read_text("utf-8"))
    if not safe and not check_only:
        if release(version) != _REPAIRABLE:
            sys.exit(f"The repair is for vLLM 0.20, and this is {version}. Install 0.22 or later.")
        backend.write_text(backend.read_text("utf-8") + REPAIR, "utf-8")
        safe = True
    print(json.dumps({"version": version, "full_graphs_safe": safe}))


if __name__ == "__main__":
    main(check_only="--check" in sys.argv[1:])
