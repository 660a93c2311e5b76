"""The job's secret, and the proofs by which both ends of a connection show that they know it."""

import contextlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path
from typing import Literal

from huygens._files import read_text
from huygens.migration._errors import MigrationError

VARIABLE = "HUYGENS_JOB_TOKEN"
NONCE_BYTES, PROOF_BYTES = 16, 32

Role = Literal["worker", "controller", "fetcher", "holder"]


def _path() -> Path:
    return Path.home() / ".config/huygens/job-token"


def read() -> bytes:
    hint = f"Copy it from the host of `huygens migrate`, or set {VARIABLE} for the whole job."
    if secret := os.environ.get(VARIABLE, "").strip() or read_text(_path(), hint).strip():
        return os.fsencode(secret)
    raise MigrationError(f"{_path()} is empty: delete it, and `huygens migrate` makes another")


def make_if_missing() -> Path | None:
    """Returns the file, if it was made. Of two controllers that start together, one's is kept."""
    if os.environ.get(VARIABLE, "").strip() or os.path.lexists(path := _path()):
        return None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file, contextlib.suppress(FileExistsError):
            print(secrets.token_hex(32), file=file, flush=True)
            os.link(file.name, path)
    except OSError as error:
        raise MigrationError(f"{path} cannot be made: {error.strerror}. Set {VARIABLE} instead") from None
    return path


def nonce() -> bytes:
    return secrets.token_bytes(NONCE_BYTES)


def proof(secret: bytes, role: Role, nonces: bytes) -> bytes:
    """`nonces` has one from each end. The role keeps a proof from being sent back as the other end's."""
    return hmac.digest(secret, role.encode() + b"\0" + nonces, "sha256")


def is_proof(given: bytes, secret: bytes, role: Role, nonces: bytes) -> bool:
    return hmac.compare_digest(given, proof(secret, role, nonces))
