"""HCL files, and their JSON form, as plain blocks with their places.

python-hcl2 parses. Its own conversion keeps expressions as text and drops most line numbers, so the tree is
walked here. These files have no variables, so every value is worked out at once or refused.
"""

import json
import operator
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from sherpa_py.support import values
from sherpa_py.support.faults import messages_of, one_error
from sherpa_py.support.files import decoded
from sherpa_py.support.text import quoted

LARGEST = 256 * 1024  # bytes; parsing is slow, and the largest real files have a few thousand
DEEPEST_JSONENCODE = 3  # each call escapes the quotes of those within it, which can double the text

Labelled = Mapping[str, int]  # the kinds of block, and how many labels each has
Wanted = Callable[[str, str], bool]  # by a block's kind and a name in it, whether that is read at all

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\"}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_WORDS = {"true": True, "false": False, "null": None}
_NO_VARIABLES = "these files have no variables; write the value itself, or $${ for a literal ${"
_BAD_ESCAPE = "a backslash starts no valid escape; write \\\\ for a backslash"


class Block(Struct, frozen=True):
    kind: str
    labels: tuple[str, ...] = ()
    settings: dict[str, Any] = {}
    blocks: tuple["Block", ...] = ()
    place: str = ""  # FILE:LINE, as far as they are known
    places: dict[str, str] = {}  # of its settings

    @property
    def label(self) -> str:
        return self.labels[0] if self.labels else ""

    @property
    def title(self) -> str:
        return " ".join([self.kind, *map(quoted, self.labels)])

    def all(self, kind: str) -> list["Block"]:
        return [block for block in self.blocks if block.kind == kind]

    def place_of(self, key: str) -> str:
        return self.places.get(key, self.place)


def as_text(value: object) -> str:
    """Returns a setting as a string: `70.0` is "70", and true is "true"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_hcl_name(name: str) -> bool:
    """Editors keep their locks and copies under names that start with a dot or a hash."""
    return name.lower().endswith((".hcl", ".json")) and not name.startswith((".", "#"))


def _everything(kind: str, name: str) -> bool:
    return True


class UnreadSettingsError(ValueError):
    """Some values in a file can't be worked out. `rest` is the file without them."""

    def __init__(self, unread: list[tuple[str, str]], rest: Block) -> None:
        """`unread` has the name of each such setting, with its message."""
        whole = one_error(message for _, message in unread)
        super().__init__(str(whole))
        self.__notes__ = messages_of(whole)
        self.rest = rest
        self._names = {name for name, _ in unread}

    def with_those_of_the_rest(self, messages: Iterable[str]) -> ValueError:
        """Adds the rest's faults. One that asks for an unread setting only follows from its absence."""
        names = "|".join(map(re.escape, self._names))
        follows = re.compile(rf"\b({names}) is missing|\b(add|needs|write|with|one of) [^;]*\b({names})\b")
        return one_error([*messages_of(self), *(one for one in messages if not follows.search(one))])


def read_blocks(data: bytes, file: str, labelled: Labelled, wanted: Wanted = _everything) -> Block:
    """Reads a whole file, as a block with no kind. Raises ValueError with the place and the fix."""
    with _faults_in(file):
        if len(data) > LARGEST:
            raise ValueError(f"it is over the limit of {LARGEST // 1024} KiB; split it")
        text = decoded(data) if data else ""
        opens_like_json = re.match(r"\s*\{(?!\{)", text)  # Two braces open a template.
        if file.lower().endswith(".json") or opens_like_json:
            return from_document(values.json_document(text), labelled, file)
        walk = _Walk(file, _value, labelled, wanted)
        whole = walk.body(_tree(_tidied(text)).children[0], kind="", labels=(), place=file)
    if walk.unread:
        raise UnreadSettingsError(walk.unread, whole)
    return whole


def read_sources(text: str, file: str) -> Block:
    """Reads HCL whose expressions are for Nomad to work out. Each setting holds its expression's text."""
    text = _tidied(text)
    walk = _Walk(file, lambda node: text[node.meta.start_pos : node.meta.end_pos].strip())
    with _faults_in(file):
        whole = walk.body(_tree(text).children[0], kind="", labels=(), place=file)
    if walk.unread:
        raise UnreadSettingsError(walk.unread, whole)
    return whole


@contextmanager
def _faults_in(file: str) -> Iterator[None]:
    try:
        yield
    except _PlacedError as error:
        raise ValueError(f"{file}:{error.line}: {error}") from None
    except RecursionError:
        raise ValueError(f"{file}: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def from_document(
    document: object, labelled: Labelled, place: str = "", kind: str = "", labels: tuple[str, ...] = ()
) -> Block:
    """Reads a block from JSON, where a block is an object or a list of them, and each label adds a level."""
    if not isinstance(document, dict):
        raise ValueError(f"{Block(kind, labels).title.strip() or 'it'} must be an object")
    settings: dict[str, Any] = {}
    blocks: list[Block] = []
    for name, value in document.items():
        if name == "//" or value is None:  # HCL's JSON form keeps comments under "//".
            continue
        if name in labelled and isinstance(value, dict | list):
            blocks += _nested(name, (), value, labelled, place)
        else:
            settings[name] = value
    return Block(kind, labels, settings, tuple(blocks), place)


def _nested(
    kind: str, labels: tuple[str, ...], value: Any, labelled: Labelled, place: str
) -> Iterator[Block]:
    """Yields the blocks in a JSON value, and takes their labels from the names on the way down."""
    lacks_labels = len(labels) < labelled[kind]
    documents = value if isinstance(value, list) else [value]
    for document in documents:
        # If its names can't be labels, the block is left without one, for its reader to report.
        if lacks_labels and _holds_only_blocks(document):
            for label, inner in document.items():
                yield from _nested(kind, (*labels, label), inner, labelled, place)
        else:
            yield from_document(document, labelled, place, kind, labels)


def _holds_only_blocks(document: object) -> bool:
    return isinstance(document, dict) and all(isinstance(value, dict | list) for value in document.values())


class _PlacedError(Exception):
    """A fault whose line is known."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def _tidied(text: str) -> str:
    text = re.sub(r"\r\n?", "\n", text)
    return re.sub(r"(=[ \t]*<<-?\w+)[ \t]+\n", r"\1\n", text)  # a space that nobody can see


def _tree(text: str) -> Any:
    # Not at the top, where a server without such files would pay for them.
    import hcl2
    from lark import UnexpectedInput

    try:
        return hcl2.parses_to_tree(text)
    except UnexpectedInput as error:
        lines = text.rstrip("\n").split("\n")
        number = min(error.line, len(lines)) if error.line > 0 else len(lines)
        token = getattr(error, "token", None)
        at_end = getattr(token, "type", "") == "$END"
        cause = _likely_cause(lines[number - 1], error.column, at_end)
        raise _PlacedError(number, f"invalid HCL: {cause}") from None


def _likely_cause(line: str, column: int, at_end: bool) -> str:
    """Says what is wrong with a line. It never repeats the line, which may hold a token."""
    if "{{" in line or "[[" in line:
        return "this is a template; give the file that it renders to"
    if re.search("[\u201c\u201d\u2018\u2019]", line) or re.search(r"=\s*'", line):
        return 'write text in straight double quotes (")'
    if invisible := re.search("[\u00a0\u200b-\u200f\u2060\u3000\ufeff]", line):
        return f"it holds the invisible character U+{ord(invisible[0]):04X}; retype the line"
    if line.lstrip().startswith("```"):
        return "remove the Markdown code fence"
    if at_end:
        return "the file ends too soon; close every brace, quote and heredoc"
    return f"check the quotes, braces and = before column {column}"


def _parts(node: Any) -> list[Any]:
    """Returns a node's subtrees, without punctuation and comments."""
    subtrees = (child for child in node.children if hasattr(child, "data"))
    return [subtree for subtree in subtrees if subtree.data != "new_line_or_comment"]


def _name(node: Any) -> str:
    return _string(node) if node.data == "string" else str(node.children[0])


@dataclass
class _Walk:
    """Turns one file's tree into blocks. It goes on after a setting that can't be read."""

    file: str
    value_of: Callable[[Any], Any]
    labelled: Labelled = field(default_factory=dict)
    wanted: Wanted = _everything
    unread: list[tuple[str, str]] = field(default_factory=list)  # each setting's name and message

    def body(self, node: Any, kind: str, labels: tuple[str, ...], place: str) -> Block:
        settings: dict[str, Any] = {}
        places: dict[str, str] = {}
        blocks: list[Block] = []
        for item in _parts(node):
            *names, last = _parts(item)
            name = _name(names[0])
            here = f"{self.file}:{item.meta.line}"
            if not self.wanted(kind, name):
                continue
            if item.data == "block":
                blocks.append(self.body(last, name, tuple(map(_name, names[1:])), here))
                continue
            try:
                value = self.value_of(last)
                if name in places:
                    raise ValueError("it is given twice; keep one")
                places[name] = here
                if name in self.labelled and isinstance(value, dict):
                    blocks += _nested(name, (), value, self.labelled, here)
                elif value is not None:
                    settings[name] = value
            except _PlacedError as error:
                self.unread.append((name, f"{self.file}:{error.line}: {error}"))
            except (ValueError, ArithmeticError) as error:
                self.unread.append((name, f"{here}: {name}: {error}"))
        return Block(kind, labels, settings, tuple(blocks), place, places)


def _value(node: Any, encodings: int = 0) -> Any:
    """Works out an expression. `encodings` is the number of jsonencode calls around it."""
    parts = _parts(node)
    match node.data:
        case "expr_term" | "object_elem_key":
            return _value(parts[0], encodings)
        case "string":
            return _string(node)
        case "int_lit" | "float_lit":
            number = values.number(node.children[0])  # It also refuses an integer that is too long.
            return int(node.children[0]) if node.data == "int_lit" else number
        case "literal_value":
            return _WORDS[node.children[0]]
        case "heredoc_template" | "heredoc_template_trim":
            return _heredoc(node)
        case "tuple":
            return [_value(part, encodings) for part in parts]
        case "object":
            return {_key(key, encodings): _value(value, encodings) for key, value in map(_parts, parts)}
        case "unary_op" if node.children[0] == "-":
            return -_number(parts[0])
        case "binary_op":
            sign_and_operand = _parts(parts[1])
            sign = sign_and_operand[0].children[-1]
            if sign in _OPERATORS:
                return _OPERATORS[sign](_number(parts[0]), _number(sign_and_operand[1]))
        case "function_call" if _name(parts[0]) == "jsonencode" and len(parts) == 2:
            if encodings == DEEPEST_JSONENCODE:
                raise ValueError(f"jsonencode is nested more than {DEEPEST_JSONENCODE} deep; call it once")
            argument = _value(_parts(parts[1])[0], encodings + 1)
            return json.dumps(argument, ensure_ascii=False, separators=(",", ":"))
        case "identifier":
            raise ValueError("write text in double quotes; these files have no variables")
    raise ValueError("write a plain value; these files have no variables, and no function but jsonencode")


def _heredoc(node: Any) -> str:
    lines = node.children[0].split("\n")[1:-2]  # those between its two markers
    text = "".join(f"{line}\n" for line in lines)
    if re.search(r"(?<!\$)\$\{|(?<!%)%\{", text):
        raise ValueError(_NO_VARIABLES)
    text = text.replace("$${", "${").replace("%%{", "%{")
    return textwrap.dedent(text) if node.data.endswith("trim") else text


def _number(node: Any) -> float:
    value = _value(node)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("only numbers can be calculated with; write text in double quotes")
    return values.number(value)


def _key(node: Any, encodings: int) -> str:
    while node.data in ("object_elem_key", "expr_term"):
        node = _parts(node)[0]
    if node.data in ("identifier", "keyword"):
        return _name(node)
    key = _value(node, encodings)
    if isinstance(key, dict | list):  # as text it would be escaped again at each level, like jsonencode's
        raise ValueError("an object's key can't be a list or an object; write a name, or text in quotes")
    return as_text(key)


def _string(node: Any) -> str:
    text = ""
    try:
        for part in _parts(node):
            piece = part.children[0]
            if not isinstance(piece, str):
                raise ValueError(_NO_VARIABLES)
            if "\n" in piece:
                raise ValueError("a quote is not closed on its line; close it, or use a heredoc")
            if piece.startswith(("$${", "%%{")):  # These stand for a literal ${ and %{.
                piece = piece[1:]
            text += _ESCAPE.sub(_unescaped, piece)
    except ValueError as error:
        raise _PlacedError(node.meta.line, str(error)) from None
    return text


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    if escape in _ESCAPES:
        return _ESCAPES[escape]
    if len(escape) == 1:
        raise ValueError(_BAD_ESCAPE)
    code = int(escape[1:], 16)
    is_surrogate = 0xD800 <= code <= 0xDFFF
    if code > 0x10FFFF or is_surrogate:
        raise ValueError(_BAD_ESCAPE)
    return chr(code)
