import json

import pytest

from extender.kube.credentials import REREAD_SECONDS, Credentials


@pytest.fixture(params=["in a pod", "by kubeconfig"])
def source(request, sandbox, tmp_path, monkeypatch):
    """What `Credentials.load` takes, for a token kept in `tmp_path / "token"`."""
    plane, token_file = sandbox.control_plane, str(tmp_path / "token")
    if request.param == "by kubeconfig":
        config = json.loads(plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"tokenFile": token_file}
        (tmp_path / "config").write_text(json.dumps(config))
        return tmp_path / "config"
    module = "kubernetes.aio.config.incluster_config"
    monkeypatch.setattr(f"{module}.SERVICE_TOKEN_FILENAME", token_file)
    monkeypatch.setattr(f"{module}.SERVICE_CERT_FILENAME", str(plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.server_url.rpartition(":")[2])
    return None


async def test_f08_the_token_follows_its_file_and_outlasts_a_file_that_is_empty_or_gone(
    source, tmp_path
):
    now, token_file = 0, tmp_path / "token"
    token_file.write_text("first")
    credentials = await Credentials.load(source, clock=lambda: now)

    async def token_after(seconds):
        nonlocal now
        now += seconds
        return str(await credentials.authorization()).split()[-1]

    token_file.write_text("second\n")
    assert await token_after(REREAD_SECONDS - 1) == "first"
    assert await token_after(1) == "second"
    token_file.write_text("")
    assert await token_after(REREAD_SECONDS) == "second"
    token_file.unlink()
    assert await token_after(REREAD_SECONDS) == "second"
