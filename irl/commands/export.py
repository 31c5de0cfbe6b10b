"""A policy as an ONNX file that maps raw observations to the env's actions."""

import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from torch import Tensor, nn

from irl.core.extras import import_extra
from irl.core.parts import Part, parts_of
from irl.core.spaces import Spaces
from irl.core.tensors import TensorCoding
from irl.errors import InputError
from irl.io.files import PathLike
from irl.io.outputs import Kind, atomic_write, claim
from irl.nets.acting import Deciding
from irl.nets.actor import Actor
from irl.policies.corrected import CorrectedPolicy
from irl.policies.foreign import NEXT_STATE, STATE, OnnxPolicy
from irl.policies.loading import PolicySource, find_policy
from irl.policies.planning import PlanningPolicy
from irl.policies.trained import TrainedPolicy

if TYPE_CHECKING:
    from onnx import ModelProto

log = logging.getLogger(__name__)

OPSET = 18


def export(
    policy: PathLike | TrainedPolicy,
    *,
    out: PathLike,
    force: bool = False,
    planning: bool = True,
    base: PolicySource | None = None,
) -> Path:
    """Write the deterministic policy, with its normalisation and action bounds inside.

    A correction's file holds its base too, if that is irl's own or ONNX. `base` is as for `load_policy`.
    """
    loaded = find_policy(policy, base=base)
    if isinstance(loaded, PlanningPolicy):
        if planning:
            raise InputError("A planner is not exported. For hybrid's policy network, add --no-planning.")
        loaded = loaded.without_planning()
    if not isinstance(loaded, TrainedPolicy):
        raise InputError(
            "Only policies trained by irl are exported, and not a scripted controller or another library's "
            "model. Record it, and train on the demos."
        )
    if loaded.kind not in (TrainedPolicy.kind, CorrectedPolicy.kind):
        raise InputError(
            "A policy of tdm or pearl, or a single skill, is not exported. Record it, and train on the demos."
        )
    import_extra("onnxscript", extra="onnx")
    # A run's folder is not listed as an input, since it is a natural place for the export.
    source = [] if isinstance(policy, TrainedPolicy) or Path(policy).is_dir() else [policy]
    if isinstance(loaded, CorrectedPolicy):
        source.append(loaded.base.name)
    path = claim(out, Kind("an ONNX file that irl exported", _is_export), force, source)

    model = _with_base(loaded) if isinstance(loaded, CorrectedPolicy) else _model_of(loaded)
    with atomic_write(path) as partial:
        partial.write_bytes(model.SerializeToString())
    return path


def _model_of(policy: TrainedPolicy) -> "ModelProto":
    """A correction takes the base's action as further inputs."""
    module, spaces = _RawActor(policy.actor).eval(), policy.spaces
    batch = torch.export.Dim("batch", max=2**31)  # torch 2.5 cannot slice without a bound
    examples = {name: _example(part, spaces) for name, part in module.parts.items()}
    examples |= {name: torch.zeros(2, *(part.space.shape or ())) for name, part in module.proposals.items()}
    actions = [_name("action", part) for part in spaces.coding.parts]
    if size := module.deciding.state_size:
        examples[STATE] = torch.zeros(2, size)
    with _quiet_exporter():
        # Captured apart, since an older ONNX exporter answers a failure by fixing the batch size.
        inputs, shapes = (list(examples.values()),), ([{0: batch} for _ in examples],)
        program = torch.onnx.export(
            torch.export.export(module, inputs, dynamic_shapes=shapes, strict=False),
            inputs,
            input_names=list(examples),
            output_names=[*actions, NEXT_STATE] if size else actions,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:  # these hold stack traces, with this machine's paths
        node.metadata_props.clear()
    program.model.metadata_props.update(
        env_id=policy.origin.env_id or "", spaces=json.dumps(spaces.description)
    )
    return program.model_proto


def _with_base(policy: CorrectedPolicy) -> "ModelProto":
    """Where the base cannot join it, the correction stands alone."""
    import onnx

    from irl.commands.joining import joined

    correction, base, module = _model_of(policy), policy.base.policy, _RawActor(policy.actor)
    observed, proposals = list(module.parts), list(module.proposals)
    if isinstance(base, CorrectedPolicy | OnnxPolicy) or type(base) is TrainedPolicy:
        wires = dict(zip(observed, observed, strict=True))
        if isinstance(base, OnnxPolicy):
            model = onnx.load(base.path)
            wires = dict(zip([own.name for own in base.inputs], base.sources(observed), strict=True))
        else:
            model = _with_base(base) if isinstance(base, CorrectedPolicy) else _model_of(base)
        with suppress(RuntimeError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            return joined(correction, model, wires, proposals)
    log.warning("The base cannot join the file, which so takes its action as %s.", ", ".join(proposals))
    return correction


def _is_export(path: Path) -> bool:
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        if path.stat().st_size <= onnx.checker.MAXIMUM_PROTOBUF:
            model = onnx.ModelProto.FromString(path.read_bytes())
            keys = {entry.key for entry in model.metadata_props}
            # A tool that quantises a model keeps its metadata, and names itself as the producer.
            return keys >= {"env_id", "spaces"} and model.producer_name == "pytorch"
    return False


class _RawActor(nn.Module):
    """`TrainedPolicy.predict` in tensors, with an input or output for each array that it takes or gives."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.deciding, self.coding = Deciding(actor), TensorCoding(actor.spaces)
        self.parts = {_name("observation", part): part for part in parts_of(actor.spaces.raw_observation)}
        self.backbone = actor.spaces.backbone and actor.spaces.backbone.model  # so that it is exported too
        proposed = actor.spaces.coding.parts if actor.config.correction else []
        self.proposals = {_name("base_action", part): part for part in proposed}

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        """A policy that keeps a state takes it as a last input, and gives the next as a last output."""
        obs = self.coding.encode_obs(inputs[: len(self.parts)])
        obs = _failing_unless_known(obs, self.coding.spaces)
        if self.proposals:
            obs = torch.cat([self.coding.encode_numbers(inputs[len(self.parts) :]), obs], 1)
        decided = self.deciding(obs, inputs[-1])
        return [*self.coding.decode_action(decided.pop("action")), *decided.values()]


def _failing_unless_known(obs: Tensor, spaces: Spaces) -> Tensor:
    """ONNX cannot raise, so a discrete value outside its space becomes an index that is out of range."""
    for part in spaces.parts:
        if isinstance(part.space, Discrete | MultiDiscrete):
            unknown = math.prod(part.space.shape or ()) - obs[:, part.columns].sum(1)
            obs = obs * torch.ones(1, 1).index_select(0, unknown.long())
    return obs


def _name(root: str, part: Part) -> str:
    return ".".join(map(str, (root, *part.path)))


def _example(part: Part, spaces: Spaces) -> Tensor:
    columns = next(own.columns for own in spaces.parts if own.path == part.path)
    floats = torch.float64 if spaces.offset[columns].any() else torch.float32
    dtype = torch.int64 if isinstance(part.space, Discrete | MultiDiscrete) else floats
    return torch.zeros((2, *(part.space.shape or ())), dtype=torch.uint8 if part.image else dtype)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter remarks on torch's internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
