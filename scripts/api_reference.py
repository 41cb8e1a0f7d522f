"""Builds docs/api.md from the docstrings. A test fails while that page is out of date."""

import ast
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/api.md"
PACKAGES = ("", ".functional", ".modules", ".objectives", ".data", ".monitor", ".envs.usv")


def signature(node: ast.ClassDef | ast.FunctionDef) -> str:
    if isinstance(node, ast.FunctionDef):
        arguments = ast.unparse(node.args)
    elif own := [one for one in node.body if getattr(one, "name", "") == "__init__"]:
        arguments = ast.unparse(own[0].args)
    else:
        is_dataclass = any("dataclass" in ast.unparse(one) for one in node.decorator_list)
        fields = [one for one in node.body if isinstance(one, ast.AnnAssign) and is_dataclass]
        arguments = ", ".join(map(ast.unparse, fields))
        if not arguments:
            return (
                f"{node.name}({', '.join(map(ast.unparse, node.bases))})"
                if node.bases
                else node.name
            )
    text = f"{node.name}({re.sub(r'^(self|cls)(, )?', '', arguments)})"
    return "\n".join(textwrap.wrap(text, 100, subsequent_indent="    ", break_long_words=False))


def markdown(docstring: str) -> str:
    text = re.sub(r":(class|meth|func):", "", docstring).replace("``", "`")
    text = re.sub(
        r"(?ms)^Example:\n(.*)", lambda m: f"```pycon\n{textwrap.dedent(m[1])}\n```", text
    )
    text = re.sub(r"(?m)^(Args|Attributes|Returns):\n", r"\1:\n\n", text)
    text = re.sub(r"(?m)^    ([\w, ]+): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {4,8}(?=\S)", "  ", text)


def entry(name: str, item: object) -> Iterator[str]:
    node = ast.parse(inspect.getsource(item)).body[0]
    yield f"### {name}\n\n```text\n{signature(node)}\n```"
    yield markdown(ast.get_docstring(node) or "")
    for method in node.body if isinstance(node, ast.ClassDef) else []:
        public = isinstance(method, ast.FunctionDef) and not method.name.startswith("_")
        if public and (docstring := ast.get_docstring(method)):
            is_property = "property" in map(ast.unparse, method.decorator_list)
            call = method.name if is_property else " ".join(signature(method).split())
            yield f"**`{name}.{call}`**\n\n{markdown(docstring)}"


def build() -> str:
    parts, seen = ["# API reference\n\nBuilt by `python scripts/api_reference.py`."], set()
    for suffix in PACKAGES:
        package = importlib.import_module(f"torchrl_rqiqn{suffix}")
        if names := [name for name in package.__all__ if name not in seen]:
            parts.append(f"## {package.__name__}")
            parts += [part for name in names for part in entry(name, getattr(package, name))]
            seen.update(names)
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build())
