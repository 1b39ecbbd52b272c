"""Certificate verification for HTTPS, RTSPS and RTMPS sources."""

import os
import socket
import ssl
from pathlib import Path

import certifi

from streamface.errors import StreamfaceError
from streamface.media.urls import Url

TLS_DEFAULT_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}

# Debian's, Fedora's and SUSE's. A portable Python build does not know these paths.
_LINUX_CA_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)


def find_system_ca_file() -> str:
    """Return the system's CA bundle, which `SSL_CERT_FILE` overrides, or else Mozilla's."""
    paths = (ssl.get_default_verify_paths().cafile or "", *_LINUX_CA_FILES)
    return next(filter(os.path.isfile, paths), None) or certifi.where()


def create_tls_context(ca_file: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it is not a PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise StreamfaceError(f"Cannot load capture.ca_file {ca_file}: {cause}.") from None
    # FFmpeg does not apply these checks, and many camera certificates fail them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def diagnose_tls_failure(url: Url, ca_file: str, timeout_s: float) -> str | None:
    """Repeat a handshake that FFmpeg reported only as an I/O error.

    Raises if the certificate is rejected. A camera's certificate seldom names its address, so
    if `ca_file` contains that very certificate, returns the host name to verify it against.
    """
    try:
        _fetch_certificate(url, create_tls_context(ca_file), timeout_s)
    except ssl.SSLCertVerificationError as error:
        if host_name := _find_pinned_host_name(url, ca_file, timeout_s):
            return host_name
        raise StreamfaceError(
            f"Its TLS certificate was rejected ({error.verify_message.rstrip('.')}). "
            "To trust a camera's own certificate, set capture.ca_file to its PEM file."
        ) from None
    except OSError:
        pass  # Not a certificate error: the caller reports FFmpeg's.
    return None


def _find_pinned_host_name(url: Url, ca_file: str, timeout_s: float) -> str | None:
    context = create_tls_context(ca_file)
    context.check_hostname = False
    try:
        fields, der = _fetch_certificate(url, context, timeout_s)
    except OSError:
        return None
    pem = "".join(ssl.DER_cert_to_PEM_cert(der).split())
    if pem not in "".join(Path(ca_file).read_text("latin-1").split()):
        return None
    attributes = [
        *fields.get("subjectAltName", ()),
        *(attribute for rdn in fields["subject"] for attribute in rdn),
    ]
    names = (value for key, value in attributes if key in ("DNS", "IP Address", "commonName"))
    return next(names, None)


def _fetch_certificate(url: Url, context: ssl.SSLContext, timeout_s: float) -> tuple[dict, bytes]:
    host, port = url.host.strip("[]"), int(url.port[1:] or TLS_DEFAULT_PORTS[url.scheme])
    with (
        socket.create_connection((host, port), timeout_s) as connection,
        context.wrap_socket(connection, server_hostname=host) as tls_socket,
    ):
        return tls_socket.getpeercert() or {}, tls_socket.getpeercert(binary_form=True) or b""
