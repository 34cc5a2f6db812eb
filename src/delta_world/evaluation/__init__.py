"""One evaluator and one stored record, for training, `eval` and `pilot`; and `compare` and `audit`, which read it."""
