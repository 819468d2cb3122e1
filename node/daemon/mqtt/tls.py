"""The TLS settings of every MQTT client."""

import ssl
from pathlib import Path


def create_client_context(ca_file: Path | None = None) -> ssl.SSLContext:
    """Verify the chain, the validity period and the host name. `ca_file` replaces the system's CAs.

    VERIFY_X509_STRICT is off: it requires the keyUsage and authorityKeyIdentifier extensions, which
    the commands in mosquitto-tls(7) omit.
    """
    context = ssl.create_default_context(cafile=ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
