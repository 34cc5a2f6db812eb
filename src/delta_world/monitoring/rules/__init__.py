"""The guard's rules, one a file and named after it. `signals.guard` says what a file holds, and finds each."""
