"""Where the API server is and who we are to it, from a kubeconfig or the pod's service account."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from extender.errors import BadInput

log = logging.getLogger(__name__)

# The kubelet replaces a token minutes before it expires; client-go also rereads each minute.
REREAD_SECONDS = 60.0
# After a 401 the source is reread at once, but not by every one of a burst of refused calls.
REREAD_AFTER_REFUSAL_SECONDS = 0.2


class Credentials:
    """The server's address, the TLS context and a token that follows its source."""

    def __init__(
        self, source: Path | str | None, configuration: Any, clock: Callable[[], float]
    ) -> None:
        self.server: str = configuration.host
        self.proxy: str | None = configuration.proxy
        self.server_name: str | None = configuration.tls_server_name
        self.tls = _tls_context(configuration)
        self._source = source
        self._clock = clock
        self._authorization = _authorization(configuration)
        self._read_at = clock()
        self._reading = asyncio.Lock()

    @classmethod
    async def load(
        cls, kubeconfig: Path | str | None, clock: Callable[[], float] = time.monotonic
    ) -> "Credentials":
        configuration = await _read(kubeconfig)
        try:
            return cls(kubeconfig, configuration, clock)
        except OSError as error:
            raise BadInput(f"cannot use the cluster's certificates: {error}") from error

    async def authorization(self, max_age_seconds: float = REREAD_SECONDS) -> str | None:
        """The Authorization header's value, reread from its source if older than asked."""
        if self._clock() - self._read_at >= max_age_seconds:
            async with self._reading:
                if self._clock() - self._read_at >= max_age_seconds:
                    await self._reread()
        return self._authorization

    async def _reread(self) -> None:
        try:
            # A file caught half written, or a failed plugin, gives none. To call without one
            # would earn a 403, which prompts no reread.
            self._authorization = _authorization(await _read(self._source)) or self._authorization
        except BadInput as error:
            log.warning("keeping the current token: %s", error)
        self._read_at = self._clock()


async def _read(kubeconfig: Path | str | None) -> Any:
    # The package takes half a second to import, which offline commands should not pay.
    from kubernetes.aio import client, config

    configuration = client.Configuration()
    if kubeconfig is None:
        try:
            config.load_incluster_config(configuration, try_refresh_token=False)
        except config.ConfigException as error:
            raise BadInput(f"not running in a cluster ({error}); pass --kubeconfig") from error
        return configuration
    try:
        await config.load_kube_config(
            str(kubeconfig), client_configuration=configuration, persist_config=False
        )
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        raise BadInput(f"cannot use the kubeconfig {kubeconfig}: {error}") from error
    return configuration


def _authorization(configuration: Any) -> str | None:
    value: str | None = configuration.api_key.get("BearerToken")
    return value and value.strip()


def _tls_context(configuration: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13's strict profile refuses the authorities of many older clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
