import json

import yaml

from benchmarks.chaos.release import CHART, NAME, NAMESPACE, run_program

EVERYTHING = {
    "api": {"expose": True},
    "agent": {"enabled": True},
    "volcano": {"enabled": True},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True},
}


async def render(values=None, *flags, release=NAME, namespace=NAMESPACE):
    """The chart's objects, by kind and name."""
    arguments = ["template", release, CHART, f"--namespace={namespace}", "--values=-", *flags]
    text = await run_program("helm", *arguments, stdin=json.dumps(values or {}))
    documents = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}
