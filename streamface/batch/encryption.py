"""Encrypts the arguments of Ray actors: camera URLs and stage options can hold passwords.

Ray sends and stores arguments in plaintext. Each actor process generates a key pair, and never
transmits the private key. This does not authenticate the actor: Ray's token does that.
"""

import pickle
from importlib.metadata import version
from typing import Any, NamedTuple

from streamface.errors import StreamfaceError


class Handshake(NamedTuple):
    streamface_version: str
    public_key: bytes


class DecryptingActor:
    def __init__(self) -> None:
        from nacl.public import PrivateKey

        self._private_key = PrivateKey.generate()

    def get_handshake(self) -> Handshake:
        return Handshake(version("streamface"), bytes(self._private_key.public_key))

    def _decrypt_arguments(self, ciphertext: bytes) -> tuple[Any, ...] | None:
        """Return the arguments, or None if a restart since the handshake has changed the key."""
        from nacl.exceptions import CryptoError
        from nacl.public import SealedBox

        try:
            return pickle.loads(SealedBox(self._private_key).decrypt(ciphertext))
        except CryptoError:
            return None


def encrypt_arguments(handshake: Handshake, *arguments: Any) -> bytes:
    """Encrypt `arguments` for the actor that sent `handshake`. Raise if its version differs."""
    from nacl.public import PublicKey, SealedBox

    if handshake.streamface_version != version("streamface"):
        raise StreamfaceError(
            f"A Ray node has streamface {handshake.streamface_version}, and this machine has "
            f"{version('streamface')}. Install the same version on every node."
        )
    return SealedBox(PublicKey(handshake.public_key)).encrypt(pickle.dumps(arguments))
