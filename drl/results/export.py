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
from torch import Tensor, nn

from drl.errors import ConfigError, RunError
from drl.extras import require_extra
from drl.imports import project_on_path
from drl.policy import Policy
from drl.results.saved import saved_policy
from drl.results.settings import ExportSettings
from drl.run.files import write_output
from drl.run.folder import find_run
from drl.spaces import leaf

_CHECKED_VALUES = 2_000_000  # Caps the check's memory when observations are large.
Runner = Callable[[list[np.ndarray]], np.ndarray]


class _RawPolicy(nn.Module):
    """Takes a batch of each leaf of the observation. It is the two codecs' work, in tensors."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.network, self._standardize = policy.network, policy.standardize

    def forward(self, *leaves: Tensor) -> Tensor:
        codec = self.network.actions
        pairs = zip(self.network.observations.parts, leaves, strict=True)
        in_row_order = sorted(pairs, key=lambda pair: pair[0].in_bytes)
        rows = torch.cat([x.reshape(x.shape[0], -1).float() for _, x in in_row_order], 1)
        if self._standardize:
            mean, spread = (
                torch.tensor(self._standardize[key]).flatten() for key in ("mean", "spread")
            )
            rows = ((rows - mean) / spread).float()
        actions = self.network.greedy(rows)
        if codec.continuous:
            radius, middle, low, high = (
                torch.tensor(x, dtype=torch.float64)
                for x in (codec.radius, codec.middle, codec.low, codec.high)
            )
            actions = (actions.double() * radius + middle).maximum(low).minimum(high)
            actions = actions if codec.low.dtype.kind == "f" else actions.round()
        else:
            actions = actions + torch.tensor(codec.starts)
        dtype = getattr(torch, str(codec.space.dtype))
        return actions.to(dtype).reshape(-1, *(codec.space.shape or ()))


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
    observations = _sample_observations(policy)
    parts = policy.network.observations.parts
    inputs = [np.array([leaf(o, part) for o in observations], part.space.dtype) for part in parts]
    names = ["_".join(map(str, ("observation", *part.path))) for part in parts]
    with _quiet():
        batch = torch.export.Dim("batch")
        program = torch.export.export(
            _RawPolicy(policy).eval(),
            tuple(torch.from_numpy(array[:3].copy()) for array in inputs),
            dynamic_shapes=(tuple({0: batch} for _ in inputs),),
        )
        data, runner = _as_onnx(program, names) if kind == "onnx" else _as_pt2(program)
    _require_same_actions(policy, observations, runner(inputs))
    return write_output(config.out or find_run(config.run) / f"policy.{kind}", data)


def _as_pt2(program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    file = io.BytesIO()
    torch.export.save(program, file)
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda inputs: module(*map(torch.from_numpy, inputs)).detach().numpy()


def _as_onnx(program: torch.export.ExportedProgram, names: list[str]) -> tuple[bytes, Runner]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    converted = torch.onnx.export(
        program, input_names=names, output_names=["action"], verbose=False
    )
    assert converted is not None
    data = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return data, lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def _sample_observations(policy: Policy) -> list[Any]:
    space = copy.deepcopy(policy.observation_space)
    space.seed(0)
    count = max(8, min(1000, _CHECKED_VALUES // policy.network.observations.width))
    samples = [space.sample() for _ in range(count)]
    if scale := policy.standardize:
        return [np.float32(scale["mean"] + scale["spread"] * sample) for sample in samples]
    return samples


def _require_same_actions(policy: Policy, observations: list[Any], actions: np.ndarray) -> None:
    expected = np.array([policy(observation) for observation in observations], float)
    tolerance = 1e-4 * max(1.0, float(np.abs(expected).max())) * policy.network.actions.continuous
    differs = ~(np.abs(actions - expected) <= tolerance).reshape(len(expected), -1).all(1)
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
