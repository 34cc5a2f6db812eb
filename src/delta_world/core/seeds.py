"""Seeds that depend on what they are for, and never on what was drawn before."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 32-bit seed fixed by its parts, on any machine."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4], "big")
