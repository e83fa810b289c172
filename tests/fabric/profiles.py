"""Small profiles and logs, in the tools' own formats."""

import json

from extender.api.bandwidth import analyze_bandwidth
from extender.v1.bandwidth_pb2 import AnalyzeBandwidthRequest

HEADER = "size count type redop root time algbw busbw #wrong time algbw busbw #wrong"


def analyse(files, chip="", **selection):
    """`files` maps a name to bytes, text, or a value to write as JSON."""

    def content(value):
        if isinstance(value, bytes):
            return value
        return (value if isinstance(value, str) else json.dumps(value)).encode()

    uploads = [{"name": name, "content": content(value)} for name, value in files.items()]
    return analyze_bandwidth(AnalyzeBandwidthRequest(files=uploads, selection=selection, chip=chip))


def moved(size_mb, time_ms, ratio=1.0, **more):
    return {
        "Transit Size(MB)": size_mb,
        "Transit Time(ms)": time_ms,
        "Large Packet Ratio": ratio,
        "Size Distribution": more.get("distribution", {str(size_mb): [1, time_ms]}),
    }


def operator(elapsed=1.0, transit=1.0, wait=0.0, sync=0.0, **transports):
    times = {
        "Elapse Time(ms)": elapsed,
        "Transit Time(ms)": transit,
        "Wait Time(ms)": wait,
        "Synchronization Time(ms)": sync,
    }
    return {"Communication Time Info": times, "Communication Bandwidth Info": transports}


def communication(*operators, step="step1"):
    named = {f"hcom_allReduce__1_{at}_1@77": each for at, each in enumerate(operators)}
    return {step: {"p2p": {}, "collective": named}}


def ranks(*operators):
    """One file for each rank, from its operator or its list of them."""
    return {
        f"rank{rank}/communication.json": communication(*(own if isinstance(own, list) else [own]))
        for rank, own in enumerate(operators)
    }


def step_times(compute, communication, free, overlapped=0):
    return (
        "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free\n"
        f"0,1,{compute},{communication},{overlapped},{communication + overlapped},{free}\n"
    )


def nccl_log(hosts=("a", "b"), gb_per_s=100.0, sizes=(2**20, 2**30)):
    """An all_reduce with eight ranks on each host."""
    count = 8 * len(hosts)
    bus = gb_per_s * 2 * (count - 1) / count
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824 step: 2(factor)"]
    lines += [
        f"#  Rank {rank} Group 0 Pid 77 on {hosts[rank // 8]} device {rank % 8} [0000:0c:00] H100"
        for rank in range(count)
    ]
    lines.append(f"# {HEADER}")
    for size in sizes:
        group = f"{size / gb_per_s / 1000:.2f} {gb_per_s:.2f} {bus:.2f} 0"
        lines.append(f"  {size} {size // 4} float sum -1 {group} {group}")
    lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {bus:g}", ""]
    return "\n".join(lines)


def hccl_log(*rows):
    rows = rows or ("8192 | 100.00 | 0.07629 | success", "16384 | 100.00 | 0.15259 | NULL")
    return (
        "the minbytes is 8192, maxbytes is 16384, iters is 20, warmup_iters is 5\n"
        "data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:\n"
    ) + "".join(f"{row}\n" for row in rows)


def kernel(start_us, duration_us, elements=250_000, name="ncclDevKernel_AllReduce_Sum", **more):
    arguments = {
        "Collective name": "allreduce",
        "In msg nelems": elements,
        "Out msg nelems": elements,
        "dtype": "Float",
        "Process Group Name": "0",
    }
    event = {"ph": "X", "cat": "kernel", "name": name, "ts": start_us, "dur": duration_us}
    return event | {"args": arguments} | more


def trace(rank, *events):
    return {"distributedInfo": {"rank": rank}, "traceEvents": list(events)}
