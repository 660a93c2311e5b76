"""The key file: one mesh key per line."""

import hashlib
import re
import secrets
import stat
from dataclasses import dataclass, field
from pathlib import Path

from huygens._errors import ConfigError
from huygens._files import read_text

KEY_BYTES = 32
MAX_KEYS = 8
_PREFIX = "huygens-key-1:"


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(KEY_BYTES))

    @property
    def id(self) -> bytes:
        """Names the key in handshakes and logs without revealing it."""
        return hashlib.blake2b(key=self.secret, person=b"huygens key id", digest_size=4).digest()

    def line(self) -> str:
        return f"{_PREFIX}{self.secret.hex()}  # id {self.id.hex()}\n"


def read_keys(path: Path) -> tuple[Key, ...]:
    hint = f"Copy the mesh's key there, or start a new mesh with `huygens keygen {path}`."
    keys = []
    for number, line in enumerate(read_text(path, hint).split("\n"), 1):
        if text := line.partition("#")[0].strip():
            # The message never quotes the line: it may be most of a secret.
            if not re.fullmatch(f"{_PREFIX}[0-9a-fA-F]{{{2 * KEY_BYTES}}}", text):
                raise ConfigError(
                    f"{path}: line {number} is not a key, which is `{_PREFIX}` and {2 * KEY_BYTES} hex "
                    "digits. Copy the whole line as `huygens keygen` wrote it."
                )
            keys.append(Key(bytes.fromhex(text.removeprefix(_PREFIX))))
    if not keys:
        raise ConfigError(f"{path}: holds no key. {hint}")
    if len(set(keys)) > MAX_KEYS:
        raise ConfigError(f"{path}: holds more than {MAX_KEYS} keys. Delete the retired ones.")
    return tuple(dict.fromkeys(keys))


def exposure_warning(path: Path) -> str | None:
    if path.stat().st_mode & (stat.S_IROTH | stat.S_IWOTH):
        return f"{path} is open to every user of this host. Run `chmod o-rw {path}`."
    return None
