"""Supervised fine-tuning: a teacher's episodes, and the SFT checkpoint that RL starts from."""
