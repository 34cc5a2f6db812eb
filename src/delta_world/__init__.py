"""Train an LLM agent to operate Delta Lake tables, with GRPO and ECHO."""
