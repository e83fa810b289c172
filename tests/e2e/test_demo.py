"""The demo as a user runs it."""

import os
import re
import shlex
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from extender.sandbox.manifests import eventually

REPOSITORY = Path(__file__).parents[2]
DEMO = [sys.executable, "-m", "extender", "demo"]


def environment(folder):
    """Every descendant inherits TMPDIR, so it also marks them."""
    return {**os.environ, "TMPDIR": str(folder), "KUBECONFIG": str(folder / "users-own")}


def descendants(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes():
                found.append((process / "comm").read_text().strip())
    return found


async def all_gone(folder):
    """The service's workers end a moment after it, when they find their pipes closed."""
    await eventually(lambda: not descendants(folder), lambda: str(descendants(folder)))


@contextmanager
def running_demo(folder):
    options = {"env": environment(folder), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(DEMO, **options) as demo:
        try:
            yield demo
        finally:
            demo.kill()


def read_until(demo, text):
    output = ""
    for line in demo.stdout:
        output += line
        if text in line:
            return output
    raise AssertionError(f"the demo ended without {text!r}:\n{output}")


async def test_it_stays_up_for_the_page_and_kubectl_and_ctrl_c_leaves_nothing(tmp_path):
    with running_demo(tmp_path) as demo:
        output = read_until(demo, "Ctrl-C")

        kubectl = shlex.split(re.search(r"kubectl: +(.+)", output)[1])
        listing = subprocess.check_output([*kubectl, "--cache-dir="], text=True)
        assert (listing.count("Running"), listing.count("Pending")) == (27, 13)
        cli = shlex.split(re.search(r"CLI: +(.+)", output)[1])
        assert "mi300x-w1-0" in subprocess.check_output(cli, text=True)
        with urllib.request.urlopen(re.search(r"Page: +(.+)", output)[1]) as page:
            assert page.headers.get_content_type() == "text/html"

        demo.send_signal(signal.SIGINT)
        assert demo.wait() == 0

    await all_gone(tmp_path)
    assert list(tmp_path.iterdir()) == []


async def test_no_process_outlives_a_demo_that_is_killed(tmp_path):
    with running_demo(tmp_path) as demo:
        read_until(demo, "Submitting")
        assert {"etcd", "kube-apiserver", "kube-scheduler"} < set(descendants(tmp_path))

    await all_gone(tmp_path)


async def test_installed_from_a_wheel_it_runs_once_outside_the_checkout(tmp_path):
    def run(*argv, **options):
        return subprocess.check_output(argv, cwd=tmp_path, text=True, **options)

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, REPOSITORY)
    [wheel] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    install = ["install", "--quiet", "--no-compile", f"{wheel}[demo]"]
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", *install)

    output = run("venv/bin/xpu-extender", "demo", "--once", env=environment(tmp_path))

    assert re.search(r"llama-8b-finetune +1 +Running +h100-", output)
    assert re.findall(r"(\S+) +\d+ +Pending", output) == ["llama-70b-next", "llama-70b-unsharded"]
    assert "exceeding the 79 GiB usable on H100" in output
    await all_gone(tmp_path)
