"""Server certificates that follow their files, as a mounted Secret is renewed."""

import logging
import ssl
from pathlib import Path

import grpc

from extender.errors import BadInput

log = logging.getLogger(__name__)


class Certificates:
    """A folder in a TLS Secret's layout: `tls.crt`, `tls.key` and, if mutual, `ca.crt`.

    The files are checked at each handshake. A pair that cannot be used, as when only one of the
    two has been replaced so far, leaves the last good one in service.
    """

    def __init__(self, folder: Path, *, mutual: bool) -> None:
        self._certificate = folder / "tls.crt"
        self._key = folder / "tls.key"
        self._authority = folder / "ca.crt" if mutual else None
        self._contents: list[bytes] = []
        try:
            self._load()
        except OSError as error:
            names = "tls.crt, tls.key and ca.crt" if mutual else "tls.crt and tls.key"
            raise BadInput(f"{folder} must hold {names}, in PEM form: {error}") from error

    def context(self) -> ssl.SSLContext:
        self._context.sni_callback = self._on_handshake
        return self._context

    def grpc_credentials(self) -> grpc.ServerCredentials:
        def current() -> grpc.ServerCertificateConfiguration:
            self._refresh()
            return grpc.ssl_server_certificate_configuration([self._pair])

        return grpc.dynamic_ssl_server_credentials(current(), current)

    def _on_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        self._refresh()
        connection.context = self._context

    def _refresh(self) -> None:
        try:
            self._load()
        except OSError as error:
            log.warning("keeping the current certificate, not %s: %s", self._certificate, error)

    def _load(self) -> None:
        files = (self._key, self._certificate, self._authority)
        contents = [file.read_bytes() for file in files if file]
        if contents == self._contents:
            return
        self._contents = contents
        # Not the default context: that would trust the system's authorities for clients too.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificate, self._key, password="")
        if self._authority:
            context.load_verify_locations(self._authority)
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would skip the check against a replaced authority.
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.num_tickets = 0
        self._context = context
        self._pair = (contents[0], contents[1])
