"""The one reader of the YAML and JSON that users write. Hostile input is refused quickly."""

import json
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from extender.errors import BadInput
from extender.units import MIB

MAX_BYTES = 4 * MIB
MAX_DEPTH = 64

# An alias may repeat a block, but the whole may not hold more values than this plus one for each
# character of the text. A document without aliases never reaches that.
_ALIAS_ALLOWANCE = 10_000

_SLIPS = (
    (r"\{\{", "render the template first"),
    ("^```", "remove the Markdown fence"),
    (r"(^|\s)(//|/\*)", "remove the comment: JSON has none, and YAML's start with #"),
    ("\u00a0", "replace the no-break space with a plain one"),
    ("\t", "indent with spaces, not tabs"),
)
_TAG = "tag:yaml.org,2002:"


def read_text(path: Path | str, *, max_bytes: int = MAX_BYTES) -> str:
    """A user's UTF-8 file, without reading past the limit."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    return _text(content, str(path), max_bytes)


def read_documents(
    content: str | bytes, what: str = "the document", *, max_bytes: int = MAX_BYTES
) -> list[Any]:
    """Every document that is not empty. `what` names the input in errors."""
    text = _text(content, what, max_bytes)
    try:
        if text.lstrip().startswith(("{", "[")):
            try:
                return [_read_json(text)]
            except json.JSONDecodeError:
                pass  # YAML's flow style starts the same way.
        _check_yaml_size(text)
        return [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        raise BadInput(f"{what} is not valid YAML or JSON: {_located(error, text)}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{what} cannot be read: {str(error).splitlines()[0]}") from error


def read_document(
    content: str | bytes, what: str = "the document", *, max_bytes: int = MAX_BYTES
) -> Any:
    """The only document in `content`."""
    documents = read_documents(content, what, max_bytes=max_bytes)
    if not documents:
        raise BadInput(f"{what} is empty")
    if len(documents) > 1:
        raise BadInput(f"{what} holds {len(documents)} documents; give one")
    return documents[0]


def _text(content: str | bytes, what: str, max_bytes: int) -> str:
    if len(content) > max_bytes:
        raise BadInput(f"{what} is larger than the limit of {max_bytes // 1024:,} KiB")
    if isinstance(content, str):
        return content.removeprefix("\ufeff")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInput(f"{what} is not UTF-8 text (byte {error.start}); save it so") from error


def _located(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    if mark is None:
        return str(error.problem)
    # The parser often stumbles a line or two after the cause.
    lines = "\n".join(text.splitlines()[max(0, mark.line - 2) : mark.line + 1])
    hint = next((f"; {fix}" for slip, fix in _SLIPS if re.search(slip, lines, re.MULTILINE)), "")
    return f"{error.problem} (line {mark.line + 1}, column {mark.column + 1}){hint}"


def _too_deep() -> ValueError:
    return ValueError(f"it is nested more than {MAX_DEPTH} levels deep")


def _refuse_repeats(keys: Iterable[Hashable]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"the key {key!r:.60} is given twice")
        seen.add(key)


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _refuse_repeats(key for key, _ in pairs)
    return mapping


def _read_json(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_json_object)
    except RecursionError:
        raise _too_deep() from None
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return document
    raise _too_deep()


def _check_yaml_size(text: str) -> None:
    """Measure the tree from the parser's events, before anything recurses into it."""
    if "*" not in text and sum(map(text.count, "[{-:?")) <= MAX_DEPTH // 2:
        return  # No alias, and each of these marks opens at most two levels.
    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # anchor: its values and its height
    enclosing: list[tuple[str | None, int]] = []  # anchor, and the values that came before it
    deepest = [0]  # the lowest level reached inside each enclosing collection
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            values += 1
        elif isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, values))
            deepest.append(len(enclosing))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = enclosing.pop()
            reached = deepest.pop()
            anchored[anchor] = (values - before, reached - len(enclosing))
            deepest[-1] = max(deepest[-1], reached)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in enclosing):
                raise ValueError(f"the alias *{event.anchor!s:.60} contains itself")
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
            deepest[-1] = max(deepest[-1], len(enclosing) + height)
            if values > _ALIAS_ALLOWANCE + len(text):
                raise ValueError("its aliases expand to too many values")
        if deepest[-1] > MAX_DEPTH:
            raise _too_deep()


class _Loader(yaml.CSafeLoader):
    """JSON's types only. Dates, `0512` and `1:30` stay text, where YAML 1.1 would misread them."""

    yaml_implicit_resolvers = {
        first: [each for each in resolvers if each[0].endswith(("bool", "null", "merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        self._checked: set[yaml.Node] = set()
        try:
            return super().construct_document(node)
        except (KeyError, IndexError, AttributeError) as error:
            raise ValueError("a value does not match its !!tag") from error

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Merging rewrites a node, after which an override would look like a repeat.
        if node not in self._checked:
            self._checked.add(node)
            keys = (key for key, _ in node.value if key.tag != _TAG + "merge")
            _refuse_repeats(key.value for key in keys if isinstance(key, yaml.ScalarNode))
        super().flatten_mapping(node)


_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?(0|[1-9][0-9_]*)$"), "-+0123456789")
_Loader.add_implicit_resolver(
    _TAG + "float",
    re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?$"),
    "-+.0123456789",
)
