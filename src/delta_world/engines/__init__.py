"""What samples, scores and updates a model."""
