"""What a device shows at the server's doors. It is fixed by the device's key, holds nothing else, and costs nothing."""

import base64

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from edge_sdk.protocol.messages import Pass
from edge_sdk.protocol.signing import Signer, short_id


class Credentials:
    def __init__(self, signer: Signer, project: str) -> None:
        """TLS gets a key of its own, on the curve that every broker knows."""
        secret = int.from_bytes(signer.derived_secret(b"keyhole tls key"), "big") >> 1 | 1  # in the curve's range
        key = ec.derive_private_key(secret, ec.SECP256R1())
        point = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        self.shown = Pass(project, short_id(signer.public_key), point)
        self.authorization = f"Bearer {base64.urlsafe_b64encode(signer.sign(self.shown)).decode()}"
        self.tls_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
