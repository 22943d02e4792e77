"""What `info` says, from the env to every place that shows it."""

import csv

import pytest
from helpers import INTERVALS, assert_same_run, broken_run, curves, train
from toy_envs import Match

import drl
from drl.envs.metrics import means
from drl.errors import ConfigError, RunError


class Priced(Match):
    """Being right pays, and costs `price`. Success is mentioned only when there is one."""

    def __init__(self, price=1.0):
        super().__init__()
        self.price = price

    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"cost": step[1] * self.price} | ({"is_success": True} if step[1] else {})


def test_silence_on_success_is_failure_and_silence_on_the_rest_is_no_value():
    records = [{"is_success": 1.0, "cost": 3.0}, {}, {"cost": float("nan")}, {"cost": 5.0}]
    assert means(records) == {"success_rate": 0.25, "cost": 4}
    assert means([{}], known=["is_success", "cost"]) == {"success_rate": 0}


def test_metrics_reach_curves_table_summary_and_callback_and_resume_exactly():
    options = {"env.metrics": ["cost"], "env.eval_kwargs.price": 7, **INTERVALS}
    reports = []
    run = train("q_learning", Priced, reports.append, **options)
    assert_same_run(run.dir, broken_run("q_learning", Priced, **options))
    found = curves(run.dir)
    assert found["train/success_rate"] == found["train/cost"] == found["train/episode_return"]
    assert (found["eval/success_rate"][-1][1], found["eval/cost"][-1][1]) == (1, 7)
    assert (run.summary["eval_success_rate"], run.summary["eval_cost"]) == (1, 7)
    assert {"train/cost", "eval/cost"} <= {tag for report in reports for tag in report.metrics}
    rows = list(csv.DictReader((run.dir / "episodes.csv").read_text().splitlines()))
    assert {(r["return"], r["cost"], r["is_success"]) for r in rows} == {
        ("1.0", "1.0", "1.0"),
        ("0.0", "0.0", ""),
    }
    assert drl.evaluate(run.dir, Priced, episodes=3).metrics == {"success_rate": 1, "cost": 7}
    assert drl.evaluate(run.dir, Priced, episodes=3, env_kwargs={"price": 2}).metrics["cost"] == 2
    assert drl.report(runs=run.dir).exists()


@pytest.mark.parametrize(("best_by", "is_right"), [("success_rate", True), ("-cost", False)])
def test_the_best_policy_is_chosen_by_a_metric(best_by, is_right):
    options = {"env.metrics": "cost", "eval_every": 3, "eval_episodes": 9, "total_steps": 90}
    options |= {"tuning": {"learning_starts": 20, "lr": 0.05}, "final_eval_episodes": 20}
    run = train("dqn", Priced, best_by=best_by, **options)
    assert (run.summary["eval_return_mean"] == 1) == is_right
    again = drl.train(env=Priced, resume=run.dir, total_steps=120)
    assert (again.summary["eval_return_mean"] == 1) == is_right


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"env.metrics": ["cots"]}, RunError, "names cots, but none"),
        ({"env.metrics": ["=cmd()"]}, ConfigError, "starts with a letter"),
        ({"env.metrics": ["return"]}, ConfigError, "none of drl's own"),
        ({"best_by": "cost", "eval_every": 9}, ConfigError, "or in env.metrics"),
        (
            {"env.metrics": ["cost"], "kwargs": {"price": float("inf")}},
            RunError,
            "not one finite number",
        ),
    ],
)
def test_a_metric_that_cannot_be_logged_is_named(options, error, message):
    with pytest.raises(error, match=message):
        train("q_learning", Priced, **options)
