"""Export a saved policy, from raw observations to the env's actions, for use without drl."""

import contextlib
import copy
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from drl.engine import Engine
from drl.errors import ConfigError, RunError
from drl.extras import require_extra
from drl.imports import project_on_path
from drl.learning.chooser import Chooser
from drl.learning.recurrent import remembering
from drl.policy import Policy
from drl.results.saved import saved_policy
from drl.results.settings import ExportSettings
from drl.run.files import write_output
from drl.run.folder import find_run
from drl.spaces.structure import leaf

_CHECKED_VALUES = 2_000_000  # Caps the check's memory when observations are large.
Runner = Callable[[list[np.ndarray]], list[np.ndarray]]


class _RawPolicy(nn.Module):
    """The two codecs' work, in tensors.

    It takes a batch of each leaf of the observation, then any mask and memory, and gives each leaf
    of the action, then any memory.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self._standardize = policy.network, policy.standardize

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        codec = self.network.observations
        flat = [x.reshape(x.shape[0], -1).float() for x in inputs]
        memory = [flat.pop()] if codec.memory_size else []
        mask = [flat.pop()] if codec.mask_size else []
        if scale := self._standardize:
            mean, spread = (torch.tensor(scale[key]).flatten() for key in ("mean", "spread"))
            flat = [((flat[0] - mean) / spread).float()]
        floats, octets = (
            [x for x, part in zip(flat, codec.parts, strict=True) if part.in_bytes == wanted]
            for wanted in (False, True)
        )
        rows = torch.cat([*floats, *memory, *octets, *mask], 1)
        greedy = self.network.greedy
        actions, *memory = remembering(greedy, rows) if memory else (greedy(rows),)
        outputs = *self._decoded(actions.reshape(actions.shape[0], -1)), *memory
        return outputs if len(outputs) > 1 else outputs[0]

    def _decoded(self, actions: Tensor) -> Iterator[Tensor]:
        codec = self.network.actions
        for _, space, columns in codec.parts:
            if isinstance(space, spaces.Box):
                limits = codec.radius, codec.middle, codec.low, codec.high
                radius, middle, low, high = (torch.tensor(x[columns]) for x in limits)
                values = actions[:, len(codec.sizes) :][:, columns].double()
                values = (values * radius + middle).maximum(low).minimum(high)
                values = values if space.dtype.kind == "f" else values.round()  # type: ignore[union-attr]
            else:
                values = actions[:, columns] + torch.tensor(codec.starts[columns])
            yield values.to(getattr(torch, str(space.dtype))).reshape(-1, *space.shape)


def export(run: str | Path, **settings: Any) -> Path:
    """`settings` are those of `drl export --help`. Returns the file, checked against the policy."""
    config = ExportSettings.parse({"run": run, **settings})
    kind = config.format or (config.out.suffix.lower()[1:] if config.out else "onnx")
    if kind not in ("onnx", "pt2") or (config.out and config.out.suffix.lower() != f".{kind}"):
        raise ConfigError(f"out={config.out} should end in .{config.format or 'onnx or .pt2'}.")
    if kind == "onnx":
        require_extra("export", "onnx", "onnxscript", "onnxruntime")
    with project_on_path():
        policy = saved_policy(config)
    if needed := policy.wrappers["needed"]:
        raise ConfigError(f"An export cannot hold what {', '.join(needed)} learnt in training.")
    given, expected = _examples(policy)
    inputs = list(given.values())
    with _quiet():
        batch = torch.export.Dim("batch")
        program = torch.export.export(
            _RawPolicy(policy).eval(),
            tuple(torch.from_numpy(array[:3].copy()) for array in inputs),
            dynamic_shapes=(tuple({0: batch} for _ in inputs),),
        )
        data, runner = (
            _as_onnx(program, [*given], [*expected]) if kind == "onnx" else _as_pt2(program)
        )
    _require_same(list(expected.values()), runner(inputs))
    return write_output(config.out or find_run(config.run) / f"policy.{kind}", data)


def _as_pt2(program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    file = io.BytesIO()
    torch.export.save(program, file)
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: [
        x.detach().numpy() for x in tree_leaves(module(*map(torch.from_numpy, inputs)))
    ]


def _as_onnx(
    program: torch.export.ExportedProgram, names: list[str], outputs: list[str]
) -> tuple[bytes, Runner]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    converted = torch.onnx.export(program, input_names=names, output_names=outputs, verbose=False)
    assert converted is not None
    data = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _examples(policy: Policy) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By name: sampled inputs, and the policy's outputs for them."""
    codec, actions, rng = (
        policy.network.observations,
        policy.network.actions,
        np.random.default_rng(0),
    )
    space, count = copy.deepcopy(codec.space), max(8, min(1000, _CHECKED_VALUES // codec.width))
    space.seed(0)
    samples, masks = [space.sample() for _ in range(count)], None
    if scale := policy.standardize:
        samples = [np.float32(scale["mean"] + scale["spread"] * sample) for sample in samples]
    inputs = {
        _name("observation", part): np.array(
            [leaf(x, part.path) for x in samples], part.space.dtype
        )
        for part in codec.parts
    }
    if codec.mask_size:
        inputs["action_mask"] = masks = rng.random((count, codec.mask_size)) < 0.5
        for start, stop in actions.spans:
            masks[np.arange(count), rng.integers(start, stop, count)] = True
    memory = codec.memory(rows := policy.pack(samples, masks))
    if codec.memory_size:
        inputs["memory"] = memory[:] = rng.uniform(-1, 1, memory.shape).astype(np.float32)
    values = actions.leaf_values(Chooser(policy.network, Engine(compile=False))(rows))
    outputs = {_name("action", part): x for part, x in zip(actions.parts, values, strict=True)}
    return inputs, outputs | ({"next_memory": memory} if codec.memory_size else {})


def _name(root: str, part: Any) -> str:
    return "_".join(map(str, (root, *part.path)))


def _require_same(expected: list[np.ndarray], actual: list[np.ndarray]) -> None:
    differs = np.zeros(len(expected[0]), bool)
    for wanted, found in zip(expected, actual, strict=True):
        tolerance = 1e-4 * max(1.0, float(np.abs(wanted).max())) * (wanted.dtype.kind == "f")
        differs |= ~(np.abs(found - wanted.astype(float)) <= tolerance).reshape(
            len(wanted), -1
        ).all(1)
    # Runtimes round differently, which can decide a near tie between two actions.
    if differs.mean() > 0.002:
        raise RunError(
            f"The export was not written: it differs from the policy on {differs.sum()}"
            f" of {len(differs)} observations."
        )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about torch's own internals, which users can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
