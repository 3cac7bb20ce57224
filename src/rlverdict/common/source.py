"""Digests of Python source that leave out comments, docstrings and layout."""

import ast
from typing import Any

from rlverdict.common.files import checksum

Imports = list[ast.Import | ast.ImportFrom]


def tree_digest(tree: ast.AST) -> tuple[str, Imports]:
    """The digest, and the import statements met on the way."""
    imports: Imports = []

    def outline(node: Any) -> Any:
        """The same in every version of Python, which `ast.dump` and `ast.unparse` are not."""
        if isinstance(node, ast.Constant):
            return [node.value]
        if isinstance(node, list):
            return [outline(item) for item in node if not _says_nothing(item)]
        if not isinstance(node, ast.AST):
            return node
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(node)
        if isinstance(node, ast.JoinedStr):
            return "f", [outline(v) for v in node.values if getattr(v, "value", None) != ""]
        parts = ((field, outline(value)) for field, value in ast.iter_fields(node) if value)
        return type(node).__name__, [part for part in parts if part[1]]

    return checksum(ascii(outline(tree)).encode()), imports


def _says_nothing(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)
