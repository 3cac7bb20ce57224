"""YAML as people type it, read into a document."""

import ast
import re
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from rlverdict.common.errors import Key, UserError
from rlverdict.common.numbers import parse_number
from rlverdict.common.text import decode_text
from rlverdict.config.document import Origin, Section

MOST_BYTES = 1_000_000
MOST_NESTING = 40
MOST_VALUES = 200_000

# An agent called `no`, or a description `1e5`, is text.
_TEXT_KEYS = {"name", "description", "baseline", "agent", "env", "agents", "rename", "sheet"}
_FREE_FORM = re.compile(r"params|.*_kwargs")
_RUN_TOGETHER = re.compile(r"(\w+) ?[:=] ?(\S.*)")
_FENCED = re.compile(r"(\s*)```\w*(.*\n)```\s*", re.DOTALL)
_TUPLE = re.compile(r"\([-+\d\s.,()e]*\)")
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL", "None")),
    **{word: True for w in ("true", "yes", "on") for word in (w, w.title(), w.upper())},
    **{word: False for w in ("false", "no", "off") for word in (w, w.title(), w.upper())},
    **{".inf": float("inf"), "-.inf": -float("inf")},
}
_TAG = "tag:yaml.org,2002:"
_UNTAGGED = "untagged"
_HARMLESS_TAGS = {_TAG + name for name in ("seq", "map", "int", "float", "bool", "python/tuple")}


def read_yaml(path: Path) -> Section:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path}: larger than {MOST_BYTES:,} bytes. Is it the right file?")
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not a text file. Save it as UTF-8.") from None
    if fenced := _FENCED.fullmatch(text):  # as pasted from a page; its lines keep their numbers
        text = fenced[1] + fenced[2]
    content = parse_yaml(_without_tabs(text, path), path)
    if not isinstance(content, Section):
        found = "is empty" if content is None else "holds no keys"
        raise UserError(f"{path}: the file {found}. Write one `key: value` on each line.")
    return content


def parse_yaml(text: str, path: Path | None) -> Any:
    try:
        documents = [node for node in yaml.compose_all(text, _Composer) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        began = error.context_mark
        context = f" ({error.context} on line {began.line + 1})" if began else ""
        origin = Origin(path, mark.line + 1 if mark else 0)
        raise UserError(f"{origin}: not valid YAML: {error.problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        origin = Origin(path, text.count("\n", 0, error.position) + 1)
        raise UserError(f"{origin}: remove the control character {error.character:#x}.") from None
    if len(documents) > 1:
        origin = Origin(path, documents[1].start_mark.line + 1)
        raise UserError(f"{origin}: a second YAML document starts here. Remove the `---`.")
    return _Builder(path).value(documents[0], ()) if documents else None


def _without_tabs(text: str, path: Path) -> str:
    """YAML forbids tabs, but their meaning is clear unless spaces indent the file too."""
    lines = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{ZERO WIDTH SPACE}", "").split("\n")
    indents = [
        (number, line[: len(line) - len(line.lstrip())])
        for number, line in enumerate(lines, 1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    tabbed = [number for number, indent in indents if "\t" in indent]
    if tabbed and any(indent.startswith(" ") for _, indent in indents):
        origin = Origin(path, tabbed[0])
        raise UserError(f"{origin}: indented with a tab, other lines with spaces. Use spaces.")
    return "\n".join(line.replace("\t", "  ") for line in lines)


class _Composer(yaml.SafeLoader):
    """Leaves scalars untyped, since PyYAML reads `3e-4` as text and `1:30` as 90."""

    depth = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _TAG + "str" if kind is yaml.ScalarNode and not implicit[0] else _UNTAGGED

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MOST_NESTING:
            problem = f"nested more than {MOST_NESTING} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Builder:
    """Nodes to values. Aliases become copies, so that an override changes one place only."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.values_built = 0

    def value(self, node: yaml.Node, key: Key) -> Any:
        self.values_built += 1
        if self.values_built > MOST_VALUES or len(key) > MOST_NESTING:
            raise UserError(
                f"{self._origin(node)}: with its aliases expanded, the file holds more than "
                f"{MOST_VALUES:,} values or {MOST_NESTING} levels. Does an alias contain itself?"
            )
        if node.tag == _TAG + "str":
            return node.value
        if node.tag != _UNTAGGED and node.tag not in _HARMLESS_TAGS:
            raise UserError(f"{self._origin(node)}: remove the tag '{node.tag}'; none is needed.")
        if isinstance(node, yaml.MappingNode):
            section = self._section(node, key)
            is_placeholder = _is_command(key) and list(section.values()) == [None]
            return f"{{{next(iter(section))}}}" if is_placeholder else section  # as in [--lr, {lr}]
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*key, index)) for index, item in enumerate(node.value)]
        is_text = holds_text(key) and node.value not in ("", "~", "null")
        return node.value if is_text else _scalar(node.value)

    def _section(self, node: yaml.MappingNode, key: Key) -> Section:
        own, inherited = Section(), []
        for key_node, value_node in node.value:
            if key_node.value == "<<" and key_node.tag == _UNTAGGED:
                parents = self.value(value_node, (*key, "<<"))
                inherited += parents if isinstance(parents, list) else [parents]
                continue
            name, origin = self._key(key_node, key), self._origin(key_node)
            is_bare = value_node.value == "" and value_node.tag == _UNTAGGED and node.flow_style
            if is_bare and (pair := _RUN_TOGETHER.fullmatch(str(name))):
                cure = f"a colon and a space, as in {{{pair[1]}: {pair[2]}}}"
                raise UserError(f"{origin}: '{name}' is read as one key. Write {cure}.")
            if name in own:
                first = own.origins[name].line
                raise UserError(f"{origin}: '{name}' is already given on line {first}. Keep one.")
            own.put(name, self.value(value_node, (*key, name)), origin)
        for parent in inherited:
            if not isinstance(parent, Section):
                raise UserError(f"{self._origin(node)}: `<<` needs the alias of a mapping.")
            for name in (name for name in parent if name not in own):
                own.put(name, parent[name], parent.origins[name])
        return own

    def _key(self, node: yaml.Node, parent: Key) -> Any:
        if isinstance(node, yaml.MappingNode):
            raise UserError(f"{self._origin(node)}: a mapping cannot be a key. Check the braces.")
        if isinstance(node, yaml.ScalarNode) and not _is_free_form(parent[:-1]):
            return unicodedata.normalize("NFC", node.value)  # so that é twice is a duplicate
        name = self.value(node, (*parent, "params"))
        try:
            return _hashable(name)
        except TypeError:
            raise UserError(f"{self._origin(node)}: this key cannot hold a mapping.") from None

    def _origin(self, node: yaml.Node) -> Origin:
        return Origin(self.path, node.start_mark.line + 1)


def _hashable(value: Any) -> Any:
    result = tuple(map(_hashable, value)) if isinstance(value, list) else value
    hash(result)
    return result


def _is_free_form(key: Key) -> bool:
    return any(_FREE_FORM.fullmatch(str(part)) for part in key)


def holds_text(key: Key) -> bool:
    if _is_command(key):
        return True
    is_agent_setting = key[:1] == ("agents",) and len(key) > 2
    return not (_is_free_form(key) or is_agent_setting) and any(p in _TEXT_KEYS for p in key[-2:])


def _is_command(key: Key) -> bool:
    """A script's arguments stay as they were typed: `1.10` is not 1.1, nor `no` false."""
    whole = key[:-1] if key and isinstance(key[-1], int) else key
    return whole[-1:] == ("command",) and whole[-2:-1] != ("agents",) and not _is_free_form(key)


def _scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _TUPLE.fullmatch(text):
        try:
            return ast.literal_eval(text)
        except (SyntaxError, ValueError, TypeError):
            return text
    number = parse_number(text)
    return text if number is None else number
