"""Each command: from its arguments to its Python function, and from the result to the terminal."""

import dataclasses
import json
from collections.abc import Callable
from statistics import fmean
from typing import Any

import drl
from drl.cli.arguments import parse_arguments, parse_sweep, take_flag
from drl.cli.help import USAGE, describe
from drl.cli.train import train
from drl.results import settings
from drl.settings import Settings
from drl.sweeps.settings import TuneSettings
from drl.tabular.settings import SolveSettings
from drl.terminal.commands import command_line

Command = Callable[[list[str]], int]
COMMANDS: dict[str, Command] = {"train": train}


def _command(declared: type[Settings]) -> Callable[[Callable[[list[str]], object]], None]:
    """Register a function that returns what to print."""

    def register(function: Callable[[list[str]], object]) -> None:
        def run(arguments: list[str]) -> int:
            if take_flag(arguments, "-h", "--help"):
                print(f"{USAGE[function.__name__]}\n\n{describe(declared)}")
            elif text := function(arguments):
                print(text)
            return 0

        COMMANDS[function.__name__] = run

    return register


def _checked(declared: type[Settings], arguments: list[str]) -> dict[str, Any]:
    """Checked here as well, so that a mistake is reported before torch is imported."""
    values: dict[str, Any] = {}
    for key, value in parse_arguments(arguments).items():
        if key.startswith("env.kwargs."):
            values.setdefault("env_kwargs", {})[key.removeprefix("env.kwargs.")] = value
        elif key.startswith(("labels.", "reference.")):
            group, _, name = key.partition(".")
            values.setdefault(group, {})[name] = value
        else:
            values["env_kwargs" if key == "env.kwargs" else key] = value
    return declared.parse(values).model_dump()


@_command(settings.EvaluateSettings)
def evaluate(arguments: list[str]) -> object:
    if take_flag(arguments, "--json"):
        arguments.append("format=json")
    values = _checked(settings.EvaluateSettings, arguments)
    result = drl.evaluate(**values)
    return json.dumps(dataclasses.asdict(result)) if values["format"] == "json" else result


@_command(settings.PlaySettings)
def play(arguments: list[str]) -> object:
    values = _checked(settings.PlaySettings, arguments)
    return f"Wrote {path}" if (path := drl.play(**values)) else None


@_command(settings.ExportSettings)
def export(arguments: list[str]) -> object:
    values = _checked(settings.ExportSettings, arguments)
    return f"Wrote {drl.export(**values)}, which was checked against the policy."


@_command(settings.ReportSettings)
def report(arguments: list[str]) -> object:
    values = _checked(settings.ReportSettings, arguments)
    figures = "".join(f"report.{kind} and " for kind in values["formats"])
    return (
        f"Wrote {drl.report(**values)}, with {figures}report.csv beside it.\n"
        "The tables are also in report.md and report.tex, and every point in curves.csv."
    )


@_command(SolveSettings)
def solve(arguments: list[str]) -> object:
    from drl.cli.solve import solution_text

    return solution_text(parse_arguments(arguments))


@_command(TuneSettings)
def tune(arguments: list[str]) -> object:
    result = drl.tune(*parse_sweep(arguments))
    chosen = " ".join(f"{key}={value}" for key, value in result.settings.items())
    scores = ", ".join(f"{score:.1f}" for score in result.confirmed_scores)
    agent, env, configs = result.file.parent.name, result.file.stem, result.file.parents[2]
    command = command_line("drl", "train", f"config_dir={configs}", f"agent={agent}", f"env={env}")
    return (
        f"Best: {chosen}\nIn the search: {result.search_score:.1f}."
        f" On fresh seeds: {fmean(result.confirmed_scores):.1f} ({scores})\n"
        f"Wrote {result.file}. To use it:\n  {command}"
    )
