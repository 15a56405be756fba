"""Hashes that are the same in every process and on every machine."""

import hashlib
from pathlib import Path


def stable_hash(*parts: str | int | bytes) -> int:
    """Hash the parts to a non-negative 63-bit number."""
    content = b"\0".join(
        [
            part if isinstance(part, bytes) else str(part).encode("utf-8", "surrogatepass")
            for part in parts
        ]
    )
    return buffer_hash(content)


def buffer_hash(content: bytes | memoryview) -> int:
    """Hash bytes as `stable_hash` does, without copying them."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) >> 1


def files_hash(*paths: Path) -> int:
    return stable_hash(*map(file_digest, paths))


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
