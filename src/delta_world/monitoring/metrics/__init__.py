"""One file a subject. `signals.figures` says what a file holds, and finds each."""
