import msgspec

from extender.cluster.load import load_cache
from extender.dialects.hypernodes import HyperNode
from extender.sandbox.nodes import node
from extender.sandbox.volcano import hypernode
from extender.settings import Settings


def named(name):
    return {"exactMatch": {"name": name}}


def places(cache):
    topology = Settings().topology
    return {name: topology.locate(cache.view(name).labels) for name in cache.names()}


def racks(cache):
    return {name: place.rack for name, place in places(cache).items()}


def loaded(*objects):
    return load_cache(objects, Settings().dialects)


def test_each_kind_of_selector_finds_its_nodes_and_tiers_nest():
    rule = {"key": "row", "operator": "In", "values": ["7"]}
    cache = loaded(
        *map(node, ("a", "gpu-12", "stray")),
        node("b", labels={"switch": "x", "row": "7"}),
        node("c", labels={"switch": "x"}),
        hypernode("r1", 1, {"Node": [named("a"), {"regexMatch": {"pattern": r"u-\d+$"}}]}),
        hypernode(
            "r2",
            1,
            {
                "Node": [
                    {"labelMatch": {"matchLabels": {"switch": "x"}, "matchExpressions": [rule]}}
                ]
            },
        ),
        hypernode("spine", 2, {"HyperNode": [named("r1")]}),
        hypernode("core", 3, {"HyperNode": [named("spine"), named("r2")]}),
    )

    assert racks(cache) == {
        "a": "core/spine/r1",
        "gpu-12": "core/spine/r1",
        "b": "core/r2",
        "c": "",
        "stray": "",
    }


def test_a_tier_named_after_a_level_is_that_level_and_a_node_label_comes_first():
    nvlink = hypernode("nvl72", 1, {"Node": [named("a")]})
    nvlink["spec"]["tierName"] = "Domain"
    cache = loaded(
        node("a"), node("b", rack="own"), nvlink, hypernode("r", 1, {"Node": [named("b")]})
    )

    assert places(cache) == {"a": ("nvl72", "", "", ""), "b": ("", "own", "", "")}


def test_broken_selectors_and_cycles_do_no_harm():
    cache = loaded(
        node("a"),
        node("b"),
        hypernode("bad", 1, {"Node": [{"regexMatch": {"pattern": "("}}, {"labelMatch": {}}, {}]}),
        hypernode("r", 1, {"Node": [named("a")], "HyperNode": [named("s")]}),
        hypernode("s", 2, {"HyperNode": [named("r"), named("s")]}),
    )

    assert racks(cache) == {"a": "s/r", "b": ""}


def test_a_changed_or_deleted_hypernode_lets_its_nodes_go():
    cache = loaded(node("a"), node("b"), hypernode("r", 1, {"Node": [named("a")]}))
    feed = cache.dialects.hypernodes.feed

    cache.reread(feed.put(msgspec.convert(hypernode("r", 1, {"Node": [named("b")]}), HyperNode)))
    assert racks(cache) == {"a": "", "b": "r"}
    cache.reread(feed.drop(*feed.uids()))
    assert racks(cache) == {"a": "", "b": ""}
