"""Accessors for the nodes of an ONNX graph."""

from typing import Any

import onnx


def get_attribute(node: Any, name: str, default: Any = None) -> Any:
    """Return the value of a node's attribute, or `default` if the node does not set it."""
    values = (onnx.helper.get_attribute_value(attribute) for attribute in node.attribute if attribute.name == name)
    return next(values, default)


def list_subgraphs(node: Any) -> list[Any]:
    """Return the bodies of a control flow node, such as `If` or `Loop`."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]
