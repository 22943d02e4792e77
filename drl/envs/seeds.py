import hashlib


def derive_seed(*names: str | int) -> int:
    """A seed for one purpose. Unlike `seed + i`, neighbouring runs share none."""
    digest = hashlib.blake2b(repr(names).encode(), digest_size=4).digest()
    return int.from_bytes(digest) >> 1  # Some envs take only 31 bits.
