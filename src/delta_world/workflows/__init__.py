"""Whole jobs, each a command: `train`, `pilot` and `study`."""
