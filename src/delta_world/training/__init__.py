"""Arms, the warm start and the training loop."""
