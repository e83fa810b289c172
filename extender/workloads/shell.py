"""The commands that a container will run, as far as its spec shows. Nothing is executed.

Follows Kubernetes' `$(NAME)`, then a shell's quoting, variables, arrays and arithmetic. What only
the running container knows is left in the word as `UNKNOWN` followed by its source.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from extender.errors import BadInput

UNKNOWN = "\0"
# This runs inside a filter call.
MAX_CHARACTERS = 32 * 1024
_MAX_EXPANDED = 4 * MAX_CHARACTERS
_MAX_STEPS = 4000  # over twice the longest of Megatron's example scripts
_STEPS_PER_EXPANSION = 8
_MAX_NESTING = 3
_MAX_ITEMS = 4096

_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]+)\)")
_EXPANSION = r"""
    \$\(\((?:[^()]|\([^()]{0,80}\)){0,160}+\)\) | \$\((?:[^()]|\([^()]{0,200}\)){0,400}+\)
    | \$\{(?:[^{}]|\{[^{}]{0,80}\}){0,200}+\} | \$[A-Za-z_]\w* | \$[\d@*] | `[^`]{0,400}`
"""
_QUOTED = r""" '[^']*+' | "(?:[^"\\]|\\.)*+" | \\. """
_FLAGS = re.VERBOSE | re.DOTALL
_TOKEN = re.compile(
    rf"""\\\n | \#[^\n]* | (?P<end>&&|\|\||[;|&\n]) | (?P<bracket>[()])
    | (?P<word>(?:{_QUOTED} | {_EXPANSION} | [^\s;|&()])++)""",
    _FLAGS,
)
_PIECE = re.compile(rf"{_QUOTED} | {_EXPANSION} | [^'\"\\$`]+ | .", _FLAGS)
_IN_QUOTES = re.compile(rf"\\[\n\"\\$`] | {_EXPANSION}", _FLAGS)
_VARIABLE = re.compile(r"\$\{?(\w+|[@*])(?:\[[@*]\])?(?::?[-=](.*?))?\}?", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_COMMAND_OPTION = re.compile(r"-[a-z]{0,6}c[a-z]{0,3}")
_OPENERS, _CLOSERS = {"if", "case", "for", "while", "until"}, {"fi", "esac", "done"}
_PREFIXES = {"then", "else", "do", "{", "export", "local", "declare", "readonly", "-a", "-x"}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}


def commands(argv: Sequence[str], env: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Each simple command's words. A variable with no value is one that is set at run time."""
    shell = _Shell()
    for name, value in env:
        if value:
            shell.variables[name] = shell.resolve_references(value)
    words = [shell.resolve_references(word) for word in argv]
    if sum(map(len, words)) > MAX_CHARACTERS:
        raise BadInput(f"the command is longer than {MAX_CHARACTERS:,} characters")
    return list(shell.run(words, _MAX_NESTING))


def calculate(expression: str) -> int | list[int] | None:
    """Whole numbers and lists of them under + - * /; None for anything else."""
    try:
        value: int | list[int] = _value(ast.parse(expression.strip()[:1000], mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ZeroDivisionError, RecursionError, MemoryError):
        return None
    return value


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return node.value
    if isinstance(node, ast.List):
        return [operator.index(_value(item)) for item in node.elts]
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        raise ValueError("not arithmetic")
    left, right = _value(node.left), _value(node.right)
    if isinstance(node.op, ast.Mult) and list in (type(left), type(right)):
        items, times = (left, right) if isinstance(left, list) else (right, left)
        if max(len(items), 1) * times > _MAX_ITEMS:
            raise ValueError("too long a list")
    return _OPERATORS[type(node.op)](left, right)


class _Shell:
    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self._characters_left = _MAX_EXPANDED
        self._steps_left = _MAX_STEPS
        self._open_blocks = 0
        self._guarded = False

    def resolve_references(self, text: str) -> str:
        def resolve(match: re.Match[str]) -> str:
            return self._spend(self.variables.get(match[1], match[0])) if match[1] else "$"

        return _REFERENCE.sub(resolve, text)

    def run(self, words: list[str], nesting: int) -> Iterator[list[str]]:
        for at, word in enumerate(words if nesting else ()):
            after_option = at and _COMMAND_OPTION.fullmatch(words[at - 1]) and word[:1] != "-"
            # An image's entry point may hand its only argument to a shell.
            if (after_option and (" " in word or "$" in word)) or (len(words) == 1 and " " in word):
                arguments = words[at + 2 :]
                self.variables |= {str(n): each for n, each in enumerate(arguments, 1)}
                self.variables |= dict.fromkeys("@*", " ".join(arguments))
                yield words[:at]
                for command in self._script(self._spend(word)):
                    yield from self.run(command, nesting - 1)
                return
        yield words

    def _script(self, script: str) -> Iterator[list[str]]:
        words: list[str] = []
        array: list[str] | None = None
        self._step(_STEPS_PER_EXPANSION * (script.count("$") + script.count("`")))
        # YAML turns a file's CRLF into LF, but JSON keeps it.
        for token in _TOKEN.finditer(script.replace("\r\n", "\n") + "\n"):
            self._step()
            if token["word"]:
                (words if array is None else array).append(token["word"])
            elif token["bracket"] == "(" and words and words[-1].endswith("="):
                array = []
            elif token["bracket"] == ")" and array is not None:
                words[-1] += "\\ ".join(array)
                array = None
            elif (token["end"] or token["bracket"]) and array is None and words:
                if command := self._command(words):
                    yield command
                # Other than after a test, && is only a stricter semicolon.
                tested = token["end"] == "&&" and words[0] in ("[", "[[", "test")
                self._guarded = tested or token["end"] == "||"
                words = []

    def _command(self, words: list[str]) -> list[str]:
        for at, word in enumerate(words):
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._assign(*assignment.groups())
            elif word not in _PREFIXES:
                self._open_blocks += (word in _OPENERS) - (word in _CLOSERS)
                return [field for each in words[at:] for field in self._fields(each)]
        return []

    def _assign(self, name: str, appends: str, word: str) -> None:
        value, before = " ".join(self._fields(word)), self.variables.get(name)
        if appends:
            value = self._spend(f"{before or ''} {value}")
        if (self._open_blocks > 0 or self._guarded) and value != before:
            # We cannot tell whether this runs. What it only adds to still stands.
            kept = before if before and value.startswith(before + " ") else ""
            if kept and "--" not in value[len(kept) :]:
                return
            value = f"{kept} {UNKNOWN}${name}".strip()
        self.variables[name] = value

    def _fields(self, word: str) -> list[str]:
        fields = [""]
        for piece in _PIECE.findall(word):
            self._step()
            if piece[0] == "'":
                fields[-1] += piece[1:-1]
            elif piece[0] == '"' and not piece.endswith(('[@]}"', '$@"')):
                fields[-1] += _IN_QUOTES.sub(lambda match: self._expand(match[0]), piece[1:-1])
            elif piece[0] in '"$`':
                first, *rest = re.split(r"\s+", self._expand(piece.strip('"') or piece))
                fields[-1] += first
                fields += rest
            else:
                fields[-1] += self._expand(piece) if piece[0] == "\\" else piece
        return [field for field in fields if field]

    def _expand(self, source: str) -> str:
        if source[0] == "\\":
            return source[1:].strip("\n")
        if source.startswith("$(("):
            known = re.sub(r"\$?\{?([A-Za-z_]\w*)\}?", self._operand, source[3:-2])
            if isinstance(number := calculate(known), int):
                return str(number)
        elif variable := _VARIABLE.fullmatch(source):
            name, default = variable.groups()
            if default is not None and not self.variables.get(name):
                return " ".join(self._fields(default))
            if name in self.variables:
                return self._spend(self.variables[name])
        return UNKNOWN + re.sub(r"\s+", "_", source[:40])

    def _operand(self, match: re.Match[str]) -> str:
        return self.variables.get(match[1], "?")[:20]

    def _step(self, steps: int = 1) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise BadInput("the script is too long to follow")

    def _spend(self, text: str) -> str:
        self._characters_left -= len(text)
        if self._characters_left < 0:
            raise BadInput(f"the command expands to more than {_MAX_EXPANDED:,} characters")
        return text
