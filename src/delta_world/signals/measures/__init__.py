"""One file a subject, each found by `signals.measure`."""
