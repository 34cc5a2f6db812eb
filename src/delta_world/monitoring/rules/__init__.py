"""The guard's rules, by subject. `guard.RULES` lists them, with when each is checked."""
