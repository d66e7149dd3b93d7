"""Small ONNX models for tests, built without an exporter."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def _describe_value(name, declaration):
    has_dtype = declaration and isinstance(declaration[0], tuple)
    shape, dtype = declaration if has_dtype else (declaration, np.float32)
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, None if shape is None else ["batch", *shape])


def save_graph(path, nodes, inputs, outputs, arrays=None, opset=21):
    """Save a model. `inputs` and `outputs` map a name to a sample's shape, to (shape, dtype), or to None."""
    graph = helper.make_graph(
        nodes,
        "graph",
        [_describe_value(*item) for item in inputs.items()],
        [_describe_value(*item) for item in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in (arrays or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path
