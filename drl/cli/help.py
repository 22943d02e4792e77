"""`--help`, written from the settings' own declarations."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drl.settings import Settings, choices

OVERVIEW = """\
usage: drl <command> key=value ...

  train     train an agent, resume a run, or sweep with -m
  evaluate  score a run's policy on fresh episodes
  play      watch a run's policy, or record a GIF or MP4
  report    compare runs: curves, tables and one HTML page
  export    write a run's policy as ONNX or for torch.export
  tune      search for an agent's best settings
  solve     compute the exact Q table of a finite env

drl <command> --help lists a command's keys."""

USAGE = {
    "train": """\
drl train agent=dqn env=lunarlander
drl train agent=ppo env=gym env.id=my_module:MyEnv-v0 env.kwargs.size=9
drl train resume=runs/<run> total_steps=1e6
drl train -m agent=dqn,ppo env=cartpole seed=0,1,2 hydra/launcher=joblib
drl train agent=ppo env=cartpole --help    that agent's keys, with the values that this run gets
drl train agent=ppo env=cartpole --cfg     the same values as YAML
drl train --config-dir my_configs ...      adds your own agent/, env/ and tuned/ files""",
    "evaluate": "drl evaluate run=runs/<run> episodes=100 env.kwargs.enable_wind=true --json",
    "play": "drl play run=runs/<run> out=landing.gif",
    "report": """\
drl report runs=runs out=report
drl report tags=eval/mean_return x=steps group_by=agent.lr labels.dqn=DQN formats=pdf""",
    "export": "drl export run=runs/<run> out=policy.onnx",
    "solve": "drl solve env=mars_rover gamma=0.5 env.kwargs.misstep=0.1 policy=left",
    "tune": """\
drl tune agent=dqn env=cartpole agent.n_step=1,3,5 'agent.lr=tag(log,interval(1e-4,1e-2))'

Keys with several values or an interval are searched. Other keys of `drl train` hold for every
run. Repeat the command to continue an interrupted search.""",
}


def describe(settings: type[Settings], prefix: str = "", values: Mapping[str, Any] = {}) -> str:
    lines = []
    for name, field in settings.model_fields.items():
        if not field.description:
            continue
        value = values.get(name, field.default)
        value = value.model_dump() if isinstance(value, Settings) else value
        shown = value if isinstance(value, str | Path) else json.dumps(value, default=str)
        missing = field.is_required() and name not in values
        heading = f"  {prefix}{name}={'<required>' if missing else shown}"
        options = choices(field.annotation)
        text = " ".join(field.description.split()) + (f" ({', '.join(options)})" if options else "")
        lines.append(
            textwrap.fill(text, 100, initial_indent=f"{heading:<37} ", subsequent_indent=" " * 38)
        )
    return "\n".join(lines)
