"""Dump files, ours or NeMo RL's: how to read them, and what they show of corruption."""
