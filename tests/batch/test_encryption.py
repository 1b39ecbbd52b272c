import pytest

from streamface.batch.encryption import DecryptingActor, encrypt_arguments
from streamface.errors import StreamfaceError

pytestmark = pytest.mark.system  # Needs the `ray` extra.

URL = "rtsp://ada:hunter2@127.0.0.1/stream"


@pytest.fixture
def actor():
    pytest.importorskip("nacl")
    return DecryptingActor()


def test_only_the_actor_of_the_handshake_decrypts_the_arguments(actor):
    ciphertext = encrypt_arguments(actor.get_handshake(), URL, 1)
    assert b"hunter2" not in ciphertext
    assert actor._decrypt_arguments(ciphertext) == (URL, 1)
    assert DecryptingActor()._decrypt_arguments(ciphertext) is None


def test_encrypt_arguments_refuses_a_node_with_another_version(actor):
    with pytest.raises(StreamfaceError, match=r"streamface 0\.0\.1, and this machine"):
        encrypt_arguments(actor.get_handshake()._replace(streamface_version="0.0.1"), URL)
