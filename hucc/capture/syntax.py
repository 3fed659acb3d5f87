"""Finds, in the source code, what a frame is running."""

import ast
import functools
import itertools
import linecache
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any


@functools.cache
def _nodes(source: str) -> list[Any]:
    """Returns the nodes, the outer ones first. Each has its `parent`."""
    try:
        nodes: list[Any] = [*ast.walk(ast.parse(source))]
    except SyntaxError:  # the file is being edited
        return []
    nodes[0].parent = None
    for node in nodes:
        for child in ast.iter_child_nodes(node):
            child.parent = node  # type: ignore[attr-defined]
    return [each for each in nodes if isinstance(each, ast.Call | ast.Subscript | ast.stmt)]


@functools.cache
def _nodes_around(_: CodeType, file: str) -> list[Any]:
    """Reads the file once for each function, so that editing it during a run changes nothing."""
    linecache.checkcache(file)
    return _nodes("".join(linecache.getlines(file)))


def _place(frame: FrameType) -> tuple[list[Any], tuple[Any, ...], tuple[Any, ...]]:
    """Returns the file's nodes, and where the frame's instruction starts and ends."""
    code = frame.f_code
    position = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    nodes = [] if None in position else _nodes_around(code, code.co_filename)
    return nodes, position[::2], position[1::2]


def running_call(frame: FrameType) -> Any:
    """Returns None if the frame is not making a call, or has no source."""
    return running_node(frame, ast.Call)


def running_node(frame: FrameType, kind: type[ast.Call | ast.Subscript]) -> Any:
    nodes, _, end = _place(frame)
    found = (each for each in nodes if isinstance(each, kind))
    return next((each for each in found if (each.end_lineno, each.end_col_offset) == end), None)


def running_statement(frame: FrameType) -> Any:
    """Returns the innermost statement, or None if the frame has no source."""
    nodes, start, _ = _place(frame)
    for each in reversed(nodes):
        span = (each.lineno, each.col_offset), (each.end_lineno, each.end_col_offset)
        if isinstance(each, ast.stmt) and span[0] <= start < span[1]:
            return each
    return None


def ancestors(node: Any) -> Iterator[Any]:
    while node and (node := node.parent):
        yield node


def called_name(node: Any) -> str | None:
    """Returns "f" for the call `f(x)` or `a.b.f(x)`, and None for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", None)
