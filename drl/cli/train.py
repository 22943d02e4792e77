"""`drl train`."""

import sys
from typing import TYPE_CHECKING, Any

import drl
from drl.cli.arguments import parse_arguments, parse_sweep, take_flag
from drl.cli.help import USAGE, describe
from drl.compose import compose, config_loader
from drl.config import EnvConfig, RunConfig
from drl.errors import ConfigError, Interrupted
from drl.imports import project_on_path
from drl.run.folder import config_text
from drl.sweeps.settings import Interval
from drl.terminal.commands import command_line, short

if TYPE_CHECKING:
    from drl.training.launch import Run


def train(arguments: list[str]) -> int:
    if take_flag(arguments, "-h", "--help"):
        print(_help(parse_arguments(arguments)))
    elif take_flag(arguments, "-c", "--cfg"):
        take_flag(arguments, "job", "--resolve")  # Hydra's users write `--cfg job --resolve`.
        print(config_text(_resolved(parse_arguments(arguments)).model_dump(), stamp=False), end="")
    elif take_flag(arguments, "-m", "--multirun"):
        return _sweep(arguments)
    else:
        overrides = parse_arguments(arguments)
        print(_closing_text(drl.train(overrides=overrides)))
    return 0


def _resolved(overrides: dict[str, Any]) -> RunConfig:
    from drl.training.assembly import resolve

    with project_on_path():
        return resolve(compose(overrides))


def _help(overrides: dict[str, Any]) -> str:
    loader = config_loader(overrides.get("config_dir"))
    groups = [
        f"{group}: {', '.join(loader.get_group_options(group))}" for group in ("agent", "env")
    ]
    values = _resolved(overrides).model_dump() if overrides else {}
    sections = [USAGE["train"], *groups, describe(RunConfig, "", values)]
    sections.append(describe(EnvConfig, "env.", values.get("env", {})))
    if values:
        from drl.training.assembly import agent_class_of

        with project_on_path():
            declared = agent_class_of(values["agent"]).Settings
        sections.append(describe(declared, "agent.", values["agent"]))
    return "\n\n".join(sections)


def _sweep(arguments: list[str]) -> int:
    space, shared = parse_sweep(arguments)
    grid = {key: values for key, values in space.items() if not isinstance(values, Interval)}
    if len(grid) < len(space):
        raise ConfigError("An interval needs `drl tune`. A sweep takes 1,2,3 or range(0,5).")
    try:
        outcomes = drl.sweep(grid, shared)
    except KeyboardInterrupt as stop:
        number = stop.signal_number if isinstance(stop, Interrupted) else 2
        raise Interrupted("The sweep stopped. Repeat the command to carry on.", number) from None
    failed = [outcome for outcome in outcomes if outcome.error]
    print("", *outcomes, sep="\n")
    if finished := [outcome.dir for outcome in outcomes if outcome.dir and not outcome.error]:
        print(
            "\nTo compare them:\n  "
            + command_line("drl", "report", f"runs={short(finished[0].parent)}")
        )
    if failed:
        print(f"{len(failed)} of {len(outcomes)} runs failed.", file=sys.stderr)
    return 1 if failed else 0


def _closing_text(run: "Run") -> str:
    summary, path = run.summary, short(run.dir)
    lines = ["", run.picture, ""] if run.picture else [""]
    lines.append(
        f"Trained {summary['steps']:,} steps in {summary['wall_seconds']:.1f} s"
        f" ({summary['steps_per_second']:,.0f} steps/s)."
    )
    if (mean := summary["eval_return_mean"]) is not None:
        goal = summary["solved_return"]
        solved = "solved" if goal is not None and mean >= goal else "not solved"
        verdict = "" if goal is None else f": {solved} (needs {goal:g})"
        if cut := summary["eval_episodes_cut"]:
            verdict = f", {cut} of which never ended and were cut short"
        lines.append(
            f"The saved policy returns {mean:.2f} +/- {summary['eval_return_std']:.2f} over"
            f" {summary['eval_episodes']} fresh episodes{verdict}."
        )
        if "eval_success_rate" in summary:
            lines.append(f"It succeeds in {summary['eval_success_rate']:.0%} of them.")
    commands = [
        command_line("tensorboard", "--logdir", short(run.dir.parent)),
        command_line("drl", "play", f"run={path}"),
        command_line("drl", "evaluate", f"run={path}"),
        command_line("drl", "train", f"resume={path}", f"total_steps={2 * summary['steps']}"),
    ]
    return "\n".join([*lines, "Next:", *(f"  {command}" for command in commands)])
