import asyncio
from base64 import b64encode

import aiohttp
import grpc
import pytest
from click.testing import CliRunner
from grpc_health.v1 import health_pb2, health_pb2_grpc

from extender.cli.main import main
from extender.errors import Unavailable
from extender.sandbox.manifests import eventually
from extender.sandbox.service import Service
from extender.server.access import MAX_REVIEWS_AT_ONCE, REMEMBER_SECONDS, Denial, Reviewer
from extender.server.options import Address
from tests.accounts import RBAC, account_token
from tests.server.certificates import Authority

METHOD = "/extender.v1.ExtenderService/ListNodes"
VIEWER = [{"apiGroups": ["xpu-extender.io"], "resources": ["reports"], "verbs": ["get"]}]
OFFER = {"Pod": {}, "NodeNames": []}


async def status(url, body=None, *, ssl=True, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.request("GET" if body is None else "POST", url, json=body, ssl=ssl) as reply,
    ):
        return reply.status


def basic(password):
    return "Basic " + b64encode(f"anyone:{password}".encode()).decode()


def refusal_to_start(*flags):
    result = CliRunner().invoke(main, ["serve", *map(str, flags)])
    assert result.exit_code == 2, result.output
    return result.output


@pytest.fixture(autouse=True)
def outside_any_cluster(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "", "[::]", "192.0.2.1", "localhost.example"])
@pytest.mark.parametrize(
    ("listener", "way_out"),
    [
        ("scheduler", "--scheduler-tls"),
        ("api", "--api-tls"),
        ("grpc", "--api-tls"),
        ("volcano", "--volcano-token-file"),
    ],
)
def test_serve_refuses_a_listener_that_would_be_open_to_strangers(listener, way_out, host):
    output = refusal_to_start(f"--{listener}-listen={host}:9")

    assert "is not on loopback" in output
    assert way_out in output


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--api-listen=8651", "is not HOST:PORT"),
        ("--api-listen=127.0.0.1:65536", "is not HOST:PORT"),
        ("--lease=no-namespace", "is not NAMESPACE/NAME"),
        ("--pod-name=a", "needs --lease"),
        ("--shortlist=-1", "--shortlist"),
        ("--scheduler-tls={folder}", "must hold tls.crt, tls.key and ca.crt"),
        ("--volcano-token-file={folder}/short", "at least 16"),
    ],
)
def test_a_bad_flag_is_named(flag, message, tmp_path):
    (tmp_path / "short").write_text("secret\n")

    output = refusal_to_start("--volcano-listen=127.0.0.1:9", flag.format(folder=tmp_path))

    assert message in output


@pytest.mark.parametrize("text", ["127.0.0.1:1", "[::1]:8650", ":0", "localhost:65535"])
def test_an_address_prints_as_it_was_given(text):
    assert str(Address.parse(text)) == text


@pytest.mark.parametrize("listener", ["api", "grpc"])
async def test_a_port_that_is_taken_is_named(cluster, listener):
    second = Service(cluster.control_plane, f"second-{listener}")
    second.addresses[listener] = taken = cluster.extender.addresses[listener]

    with pytest.raises(Unavailable, match=f"Error: --{listener}-listen {taken}: "):
        await second.start()


async def test_on_loopback_no_other_site_can_call_through_a_browser(cluster):
    service = cluster.extender
    for url, body in ((service.api_url + METHOD, {}), (f"{service.scheduler_url}/filter", OFFER)):
        own = url[: url.index("/", len("http://"))]
        assert await status(url, body) == 200
        assert await status(url, body, Origin=own, Sec_Fetch_Site="same-origin") == 200
        assert await status(url, body, Host="localhost:1", Origin="http://localhost:1") == 200
        assert await status(url, body, Origin="https://site.example") == 403
        assert await status(url, body, Origin="http://127.0.0.1:1") == 403
        assert await status(url, body, Origin="null") == 403
        assert await status(url, body, Sec_Fetch_Site="cross-site") == 403
        # A site whose name has come to resolve to loopback is its own origin.
        assert await status(url, body, Host="site.example", Origin="http://site.example") == 403

    linked = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    assert await status(service.api_url, **linked) != 403
    assert await status(service.api_url, **linked | {"Sec_Fetch_Dest": "iframe"}) == 403


async def test_listeners_with_credentials_check_them_and_follow_their_files(unscheduled, tmp_path):
    sandbox, service = unscheduled, unscheduled.extender
    old, new = Authority("old"), Authority("new")
    served = old.issue(tmp_path / "served")
    old_caller, new_caller = old.issue(tmp_path / "old"), new.issue(tmp_path / "new")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsixteen-characters\r\n")
    volcano = sandbox.control_plane.ports.address()
    await service.start(
        f"--scheduler-tls={served}",
        f"--api-tls={served}",
        f"--volcano-listen={volcano}",
        f"--volcano-token-file={tmp_path / 'token'}",
    )
    viewer = await account_token(sandbox, "viewer", VIEWER)
    tenant = await account_token(sandbox, "tenant", VIEWER, namespace="default")
    filter_url = f"https://{service.addresses['scheduler']}/filter"
    page = f"https://{service.addresses['api']}"

    async def may_filter(context):
        try:
            return await status(filter_url, OFFER, ssl=context) == 200
        except aiohttp.ClientError:
            return False

    async def over_grpc(authority, token):
        credentials = grpc.ssl_channel_credentials(authority.pem)
        async with grpc.aio.secure_channel(service.grpc_address, credentials) as channel:
            await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            call = channel.unary_unary(METHOD)(b"", metadata=[("authorization", f"Bearer {token}")])
            return (await call.code()).name

    assert await may_filter(old.client(old_caller))
    assert not await may_filter(old.client())
    assert not await may_filter(old.client(new_caller))

    for token, over_http, code in (
        (viewer, 200, "OK"),
        (tenant, 403, "PERMISSION_DENIED"),
        ("made-up", 401, "UNAUTHENTICATED"),
        ("", 401, "UNAUTHENTICATED"),
    ):
        for header in (f"Bearer {token}", basic(token)):
            assert (
                await status(page + METHOD, {}, ssl=old.client(), Authorization=header) == over_http
            )
        assert await over_grpc(old, token) == code
    assert await status(page, ssl=old.client()) == 401

    for password, expected in (("sixteen-characters", 404), ("wrong", 401), ("é", 401)):
        assert await status(f"http://{volcano}/bind", {}, Authorization=basic(password)) == expected

    # Half a renewal leaves the last good certificate in service.
    (served / "tls.key").write_bytes((new_caller / "tls.key").read_bytes())
    assert await may_filter(old.client(old_caller))
    new.issue(served)
    assert await may_filter(new.client(new_caller))
    assert not await may_filter(new.client(old_caller))
    assert await over_grpc(new, viewer) == "OK"


async def test_a_withdrawn_right_is_honoured_once_its_review_is_forgotten(sandbox):
    now = 0
    reviewer = Reviewer(sandbox.api, clock=lambda: now)
    header = f"Bearer {await account_token(sandbox, 'leaver', VIEWER)}"
    assert await reviewer.denial(header) is None

    await sandbox.delete(f"/apis/{RBAC}/v1/clusterrolebindings/leaver")
    assert await reviewer.denial(header) is None

    async def denied_later():
        nonlocal now
        now += REMEMBER_SECONDS
        return await reviewer.denial(header)

    assert await eventually(denied_later) is Denial.FORBIDDEN


async def test_a_flood_of_tokens_reaches_the_api_server_only_in_part(sandbox):
    reviewer = Reviewer(sandbox.api)

    denials = await asyncio.gather(*(reviewer.denial(f"Bearer t{n}") for n in range(100)))

    assert denials.count(Denial.UNKNOWN) == MAX_REVIEWS_AT_ONCE
    assert set(denials) == {Denial.UNKNOWN, Denial.UNCHECKED}
