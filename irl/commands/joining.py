"""A base and its correction as one ONNX model."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import ModelProto, helper, numpy_helper, version_converter
from onnx.compose import add_prefix

from irl.policies.foreign import NEXT_STATE, STATE

PREFIX = "base/"


def joined(
    correction: ModelProto, base: ModelProto, wires: Mapping[str, str], proposals: list[str]
) -> ModelProto:
    """`wires` names the observation that each input of the base takes. Its outputs become the `proposals`."""
    opset = next(own.version for own in correction.opset_import if not own.domain)
    base = add_prefix(version_converter.convert_version(base, opset), PREFIX)
    ours = {own.name: own for own in correction.graph.input}
    theirs = {own.name.removeprefix(PREFIX): own for own in base.graph.input}

    before = [_cast(source, theirs[name]) for name, source in wires.items()]
    between, shapes = [], []
    for name, output in zip(proposals, base.graph.output, strict=False):
        shape = [-1, *(dim.dim_value for dim in ours[name].type.tensor_type.shape.dim[1:])]
        shapes.append(numpy_helper.from_array(np.array(shape), f"{name}/shape"))
        between.append(helper.make_node("Reshape", [output.name, f"{name}/shape"], [f"{name}/shaped"]))
        between.append(_cast(f"{name}/shaped", ours[name]))
    inputs = [own for name, own in ours.items() if name not in proposals]
    outputs = list(correction.graph.output)
    if base.graph.output[-1].name == PREFIX + NEXT_STATE:
        before.append(_cast(STATE, theirs[STATE]))
        inputs.append(helper.make_value_info(STATE, theirs[STATE].type))
        outputs.append(helper.make_value_info(NEXT_STATE, theirs[STATE].type))
        between.append(_cast(PREFIX + NEXT_STATE, outputs[-1]))

    nodes = [*before, *base.graph.node, *between, *correction.graph.node]
    weights = [*base.graph.initializer, *shapes, *correction.graph.initializer]
    model = ModelProto()
    model.CopyFrom(correction)
    model.graph.CopyFrom(helper.make_graph(nodes, correction.graph.name, inputs, outputs, weights))
    domains = {own.domain for own in model.opset_import}
    model.opset_import.extend(own for own in base.opset_import if own.domain not in domains)
    model.functions.extend(base.functions)
    onnx.checker.check_model(model, full_check=True)
    return model


def _cast(source: str, target: onnx.ValueInfoProto) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target.name], to=target.type.tensor_type.elem_type)
