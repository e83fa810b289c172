"""The running service, on a real API server, with no Volcano."""

import aiohttp

from extender.sandbox.pods import pod
from extender.sandbox.volcano import volcano_job
from tests.volcano.calls import NEVER, TOO_BIG, WHOLE, a10, h100, pods_of, task_info

TOKEN = "a-token-for-the-tests"


async def test_the_token_opens_volcanos_verbs_and_nothing_else(unscheduled, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    door = unscheduled.control_plane.ports.address()
    await unscheduled.create(a10("small"))
    await unscheduled.extender.start(
        f"--volcano-listen={door}", f"--volcano-token-file={tmp_path / 'token'}"
    )
    call = {"task": task_info(pod("p", WHOLE, training=TOO_BIG)), "node": {"Name": "small"}}

    async def post(credentials, path):
        async with aiohttp.request("POST", f"http://{credentials}{door}{path}", json=call) as reply:
            return await reply.json() if reply.ok else reply.status

    answer = await unscheduled.extender.verb("volcano/predicate", call)
    assert answer["code"] == NEVER
    assert await post(f"volcano:{TOKEN}@", "/volcano/predicate") == answer
    assert await post(f"volcano:{TOKEN}@", "/bind") == 404
    assert await post("volcano:wrong@", "/volcano/predicate") == 401
    assert await post("", "/volcano/predicate") == 401


async def test_a_restart_holds_nothing_for_a_partly_bound_job_of_volcanos(unscheduled):
    spec = TOO_BIG | {"parallelism": {"dp": 16}}
    first, second = pods_of(volcano_job("half", 2, WHOLE, training=spec))
    first["spec"]["nodeName"] = "a"
    await unscheduled.create(h100("a"), h100("b"), first, second)
    await unscheduled.extender.start()

    offer = {"Pod": pod("other", WHOLE), "NodeNames": ["b"]}
    assert (await unscheduled.extender.verb("filter", offer))["NodeNames"] == ["b"]
