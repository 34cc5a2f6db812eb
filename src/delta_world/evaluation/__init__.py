"""`delta-world eval`: a model's evaluation on any split, its world-model score, and how both are stored."""
