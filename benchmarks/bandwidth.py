"""How `bandwidth` grows with the profile, and whether an upload delays filter.

The profiles are generated, as compact JSON: with no spaces, memory is largest beside the file.
"""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median, quantiles

from benchmarks.rig.figures import at_most

SMALL_MB, LARGE_MB, UPLOAD_MB = 20, 200, 60
ROUNDS = 3
NODES = 1000
FILTERS_APART_SECONDS = 0.005
# The control: what sharing the machine with any worker costs.
_BUSY = "import os, time; os.nice(10)\nwhile time.process_time() < 2: pass"
_UPLOAD = """
import sys, urllib.request
from extender.v1.bandwidth_pb2 import AnalyzeBandwidthRequest
file = {"name": "communication.json", "content": open(sys.argv[2], "rb").read()}
body = AnalyzeBandwidthRequest(files=[file]).SerializeToString()
print(flush=True)
url = sys.argv[1] + "/extender.v1.ExtenderService/AnalyzeBandwidth"
urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/proto"}))
"""


def _operator(chance: random.Random) -> dict[str, object]:
    def moved(size_mb: float) -> dict[str, object]:
        time_ms = size_mb / chance.uniform(18, 20)
        return {
            "Transit Size(MB)": size_mb,
            "Transit Time(ms)": time_ms,
            "Bandwidth(GB/s)": round(size_mb / time_ms, 4) if size_mb else 0,
            "Large Packet Ratio": int(size_mb > 32),
            "Size Distribution": {str(size_mb): [1, time_ms]} if size_mb else {},
        }

    busy = moved(chance.choice([0.016512, 8.388608, 125.82912]))
    names = ("Elapse", "Transit", "Wait", "Synchronization", "Idle")
    return {
        "Communication Time Info": {f"{name} Time(ms)": chance.uniform(0, 9) for name in names},
        "Communication Bandwidth Info": dict.fromkeys(("RDMA", "PCIE", "SIO"), moved(0))
        | {"HCCS": busy, "SDMA": busy | {"Size Distribution": {}}},
    }


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _per_rank(chance: random.Random) -> Iterator[str]:
    yield '{"step1":{"p2p":{},"collective":{'
    yield "}}}"
    for number in count():
        yield f'"hcom_allReduce__612_{number}_1@5862276093215481612":{_compact(_operator(chance))}'


def _merged(chance: random.Random) -> Iterator[str]:
    yield '{"(0, 1, 2, 3, 4, 5, 6, 7)":{"step1":{'
    yield "}}}"
    for number in count():
        ranks = {rank: _operator(chance) for rank in range(8)}
        yield f'"hcom_allReduce__612_{number}_1@5862276093215481612":{_compact(ranks)}'


def _trace(chance: random.Random) -> Iterator[str]:
    yield '{"distributedInfo":{"rank":0},"traceEvents":['
    yield "]}"
    for number in count():
        event = {"ph": "X", "pid": 0, "tid": 7, "ts": 4.4e12 + number, "dur": chance.uniform(9, 99)}
        args = {"External id": number, "Record function id": 0, "Ev Idx": number}
        if number % 10:
            yield _compact(event | {"cat": "cpu_op", "name": "aten::addmm", "args": args})
        else:
            args |= {"Collective name": "allreduce", "In msg nelems": 6637568, "dtype": "Float"}
            name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
            yield _compact(event | {"cat": "kernel", "name": name, "args": args})


# Each yields the file's opening, its ending, and then items without end.
Format = Callable[[random.Random], Iterator[str]]
FORMATS: dict[str, Format] = {"Ascend": _per_rank, "Ascend merged": _merged, "PyTorch": _trace}


def write_profile(path: Path, items_of: Format, size_mb: float) -> Path:
    items = items_of(random.Random(0))
    opening, ending = next(items), next(items)
    with path.open("w") as file:
        written = file.write(opening + next(items))
        while written < size_mb * 1e6:
            written += file.write("," + next(items))
        file.write(ending)
    return path


def run_command(path: Path) -> tuple[float, float]:
    """Seconds, and peak resident MB."""
    started = time.perf_counter()
    argv = [sys.executable, "-m", "extender", "bandwidth", str(path), "--json"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"bandwidth failed on {path}")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def growth(folder: Path) -> None:
    sizes = (0, SMALL_MB, LARGE_MB)
    for name, items_of in FORMATS.items():
        paths = [write_profile(folder / f"{size}.json", items_of, size) for size in sizes]
        rounds = [[run_command(path) for path in paths] for _ in range(ROUNDS)]
        (start_s, start_mb), (small_s, small_mb), (large_s, large_mb) = (
            (median(seconds for seconds, _ in runs), max(mb for _, mb in runs))
            for runs in zip(*rounds, strict=True)
        )
        per_mb = ((large_s - start_s) / LARGE_MB) / ((small_s - start_s) / SMALL_MB)
        print(f"{name}: start-up takes {start_s:.2f} s and {start_mb:.0f} MB")
        print(f"  {SMALL_MB} MB: {small_s:.2f} s, {small_mb:.0f} MB at the peak")
        print(f"  {LARGE_MB} MB: {large_s:.2f} s, {large_mb:.0f} MB at the peak")
        print(f"  time per MB, large over small, less start-up: {at_most(per_mb, 1.25)}")
        print(f"  peak over file, {LARGE_MB} MB: {at_most(large_mb / LARGE_MB, 3)}")
        small_ratio = (small_mb - start_mb) / SMALL_MB
        print(f"  peak over file, {SMALL_MB} MB, less start-up: {at_most(small_ratio, 3)}")


async def filter_during_upload(folder: Path) -> None:
    # Imported late: a child's peak memory starts from its parent's, so `growth` needs ours small.
    from benchmarks.rig.client import TimedClient
    from extender.sandbox.manifests import eventually
    from extender.sandbox.nodes import stock_nvidia_node
    from extender.sandbox.pods import pod
    from extender.sandbox.sandbox import open_sandbox

    path = write_profile(folder / "upload.json", _per_rank, UPLOAD_MB)
    names = [f"node-{number}" for number in range(NODES)]
    arguments = {"Pod": pod("asking", {"nvidia.com/gpu": 1}), "NodeNames": names}
    async with open_sandbox(kubelets=False) as sandbox:
        await sandbox.create(*map(stock_nvidia_node, names))
        await sandbox.extender.start()
        client = TimedClient(sandbox.extender.addresses["scheduler"])
        await eventually(lambda: client.post("/filter", arguments)[1].get("NodeNames"))

        def filters_while(process: subprocess.Popen[bytes]) -> list[float]:
            times_ms = []
            while process.poll() is None:
                times_ms.append(1000 * client.post("/filter", arguments)[0])
                time.sleep(FILTERS_APART_SECONDS)
            if process.returncode:
                raise RuntimeError("the upload failed")
            return times_ms

        quiet, beside, loaded = [], [], []
        for _ in range(ROUNDS):
            with subprocess.Popen(["sleep", "2"]) as nothing:
                quiet += filters_while(nothing)
            with subprocess.Popen([sys.executable, "-c", _BUSY]) as busy:
                beside += filters_while(busy)
            argv = [sys.executable, "-c", _UPLOAD, sandbox.extender.api_url, str(path)]
            with subprocess.Popen(argv, stdout=subprocess.PIPE) as upload:
                upload.stdout.readline()
                loaded += filters_while(upload)
        client.close()
        worker_mb = _largest_child_mb(sandbox.extender.process.pid)
    print(f"Filter on {NODES} nodes, while {UPLOAD_MB} MB are uploaded and analysed")
    for name, times in (("quiet", quiet), ("beside a busy process", beside), ("upload", loaded)):
        p99 = quantiles(times, n=100)[98]
        print(f"  {name}: median {median(times):.2f} ms, p99 {p99:.2f}, worst {max(times):.2f}")
    print(f"  median, upload over quiet: {at_most(median(loaded) / median(quiet), 1.25)}")
    print(f"  median, upload over the busy process: {median(loaded) / median(beside):.2f}")
    print(f"  the worker's peak over the file: {at_most(worker_mb / UPLOAD_MB, 3)}")


def _largest_child_mb(pid: int) -> float:
    peaks_kib = []
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"PPid:\t{pid}\n" in (status := path.read_text()):
                peaks_kib.append(int(status.partition("VmHWM:")[2].split()[0]))
    return max(peaks_kib) * 1024 / 1e6


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch))
        asyncio.run(filter_during_upload(Path(scratch)))
