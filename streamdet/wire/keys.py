"""A client's key file: its CURVE key pair, the server's public key, and where that server listens."""

import hashlib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import zmq

from streamdet.errors import StreamdetError
from streamdet.folder.keys import Keys
from streamdet.folder.outputs import KEY_HEADING

type Role = Literal["send", "read", "label", "admin"]
type Z85 = Annotated[str, msgspec.Meta(min_length=40, max_length=40)]


class Key(msgspec.Struct, frozen=True):
    public: Z85
    secret: Z85
    server: Z85
    endpoints: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"Key(public={self.public!r})"

    def write(self, path: Path) -> None:
        """Readable by its owner alone, and never over another file."""
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(KEY_HEADING + b" Whoever can read this file holds its roles.\n")
            file.write(msgspec.toml.encode(self))


def digest_of(secret: str) -> str:
    """What the store keeps of the secret in a link to the console, or in a session there."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def server_key(keys: Keys) -> Key:
    secret = keys.secret(lambda: zmq.curve_keypair()[1].decode())
    public = zmq.curve_public(secret.encode()).decode()
    return Key(public, secret, public)


def read_key(path: str | os.PathLike[str]) -> Key:
    try:
        return msgspec.convert(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")), Key)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise StreamdetError(
            f"{path} stands where the detector should, and is neither a detector's folder nor a key file from "
            f"`streamdet keys create` ({error})."
        ) from None
