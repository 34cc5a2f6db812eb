"""A vLLM server as the sampler of the local engine. vLLM itself is never imported here."""
