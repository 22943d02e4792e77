"""Reports: their statistics against values worked by hand, and their files."""

import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import Crash, crash_at, events, train
from hypothesis import given
from hypothesis import strategies as st

import drl
from drl.results.report import tables
from drl.results.report.comparison import Sample
from drl.results.report.curves import group_curve
from drl.results.report.groups import RunGroup
from drl.results.report.runs import RunRecord
from drl.run.logs import read_scalars


def sample(*envs, seed=0):
    return Sample([np.array(scores, float) for scores in envs], seed)


def rows_of(name):
    with Path("report", name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_interquartile_mean_pools_envs_and_weighs_them_equally():
    assert sample([900, 1, 2, 3], [6, -50, 70, 0]).interquartile_mean().value == pytest.approx(3)
    # The two runs of 0 are half the weight and the six others a twelfth each, so the middle half
    # is a quarter of 0, and a twelfth each of 1, 2 and 3.
    assert sample([0, 0], [1, 2, 3, 4, 5, 6]).interquartile_mean().value == pytest.approx(1)


@given(st.lists(st.tuples(*[st.integers(-99, 99)] * 3), min_size=1, max_size=9))
def test_with_equal_runs_it_is_the_trimmed_mean(runs):
    ordered, trim = np.sort(np.ravel(runs)), 3 * len(runs) // 4
    expected = ordered[trim : len(ordered) - trim].mean()
    assert sample(*np.transpose(runs)).interquartile_mean().value == pytest.approx(expected)


def test_the_bootstrap_resamples_runs_within_each_env_and_never_envs():
    assert sample([0, 0, 0], [9, 9, 9]).mean().interval == pytest.approx([4.5, 4.5])
    # The first env's mean is 0, 1 or 2, with chances of a quarter, a half and a quarter.
    assert sample([0, 2], [10, 10]).mean().interval == pytest.approx([5, 6])
    assert sample([0, 2], [10]).mean().interval is None


def test_profiles_and_the_probability_of_improvement():
    profile = sample([1, 2, 3, 4], [0, 5]).profile(np.array([-1, 0, 2, 4, 5])).value
    assert profile == pytest.approx([1, 0.75, 0.5, 0.25, 0])
    ours, theirs = sample([1, 3], [5, 5]), sample([2, 3, 0], [9, 6], seed=1)
    # On the first env, three of six pairs are won and one is tied. On the second, none.
    chance = ours.chance_of_beating(theirs)
    assert chance.value == pytest.approx(3.5 / 6 / 2)
    assert theirs.chance_of_beating(ours).value == pytest.approx(1 - chance.value)
    assert chance.interval[0] < chance.value < chance.interval[1] <= 0.5


def test_a_curve_is_the_mean_of_finished_runs_where_all_have_points():
    def run(steps, values, summary=True):
        curve = {"steps": np.array(steps, float), "values": np.array(values, float)}
        return RunRecord(Path(), {}, {"steps": 1} if summary else None, "", {"tag": curve})

    runs = [run([10, 20, 30, 40], [0, 6, 0, 9]), run([10, 30], [2, 6]), run([10], [99], False)]
    group = RunGroup("", "", "", runs)
    curve = group_curve(group, "tag", "steps", 0)
    assert (curve.x.tolist(), curve.mean.value.tolist()) == ([10, 20, 30], [1, 5, 3])
    assert group_curve(group, "tag", "steps", 0.7).mean.value == pytest.approx([3, 3, 4])


def test_text_stays_text_in_every_kind_of_table():
    rows = [{"name": "[a_b] | 5% <i>\\x\n$", "score": -1234.5, "low": None}]
    assert tables.as_markdown(rows).splitlines()[1:] == [
        "| --- | ---: | ---: |",
        r"| \[a\_b\] \| 5% \<i\>\\x \$ | -1,234 |  |",
    ]
    assert tables.as_latex(rows).splitlines()[4] == (
        r"{[}a\_b{]} \textbar{} 5\% \textless{}i\textgreater{}\textbackslash{}x \$"
        r" & $-$1,234 &  \\"
    )


@pytest.fixture
def two_envs():
    """Copies of one run, with other names, seeds and scores."""
    source = train("q_learning", eval_every=200, run_dir="source").dir
    scores = {("a", "x"): [0, 10], ("b", "x"): [5, 20], ("a", "y"): [-4, -2], ("b", "y"): [-2, 0]}
    for (agent, env), values in scores.items():
        for seed, score in enumerate(values):
            run = shutil.copytree(source, Path("runs", f"{agent}{env}{seed}"))
            config = yaml.safe_load((run / "config.yaml").read_text()) | {"seed": seed}
            config["agent"] |= {"name": agent, "lr": 0.1 + seed / 10 * (env == "y")}
            config["env"]["name"] = env
            (run / "config.yaml").write_text(yaml.safe_dump(config))
            summary = json.loads((run / "summary.json").read_text())
            (run / "summary.json").write_text(json.dumps(summary | {"eval_return_mean": score}))
    return source


def test_methods_are_compared_over_envs_with_any_tag_label_and_format(two_envs, cli):
    tags = "tags=[eval/mean_return,train/epsilon]"
    names = "labels.A=Ours, $1", "labels.eval/mean_return=Score", "reference.x=[0,40]"
    cli("report", tags, "x=Steps", "group_by=[]", "formats=[SVG,pdf]", *names)
    # Normalised, a has 0, 0.25, 0 and 0.5, and b has 0.125, 0.5, 0.5 and 1.
    means = {row["method"]: float(row["iqm"]) for row in rows_of("aggregate.csv")}
    assert means == pytest.approx({"b": 0.5, "Ours, $1": 0.125})
    (pair,) = rows_of("improvement.csv")
    assert (pair["method"], float(pair["probability"])) == ("b", (3 / 4 + 3.5 / 4) / 2)
    points = [row for row in rows_of("curves.csv") if row["run"].endswith("ax0")]
    logged = [(row["step"], float(row["value"])) for row in points if "eval" in row["tag"]]
    assert logged == [(str(x.step), x.value) for x in events(two_envs).Scalars("eval/mean_return")]
    for name in ("report", "report_2_train_epsilon", "aggregate", "profiles", "improvement"):
        assert Path("report", f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert ElementTree.parse(f"report/{name}.svg").getroot().tag.endswith("svg")
    assert "<!-- Score -->" in Path("report/report.svg").read_text("utf-8")
    for kind in ("html", "md", "tex"):
        assert "the smallest group has 2" in Path(f"report/report.{kind}").read_text("utf-8")


def test_groups_that_differ_between_envs_are_not_taken_for_one_method(two_envs):
    assert "Nothing is compared across envs" in drl.report().read_text("utf-8")
    assert len(rows_of("report.csv")) == 6


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("tags=eval/mean_retrun", "Did you mean 'eval/mean_return'?"),
        ("group_by=lr", "Did you mean 'agent.lr'?"),
        ("labels.c=C", "Unknown name in labels 'c'"),
        ("labels={x:same,y:same}", "the same name"),
        ("reference.z=[0,1]", "Unknown env in reference 'z'"),
        ("reference.x=[1,1]", "two different scores"),
        ("score=cost", "Unknown score 'cost'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(word, message, two_envs, cli):
    assert message in cli("report", "group_by=[]", word, status=2)
    assert not Path("report").exists()


def test_report_groups_runs_marks_unfinished_ones_and_keeps_text_as_text(cli):
    name = "=<b>$x_$"
    runs = [
        train("q_learning", seed=seed, tuning={"lr": lr}) for lr in (0.1, 0.5) for seed in (0, 1)
    ]
    with pytest.raises(Crash):
        train("sarsa", tuning={"name": name}, callback=crash_at(300))
    cli("report", "runs=runs", "out=out")
    with Path("out/report.csv").open(encoding="utf-8-sig") as file:
        crashed, slow, fast = sorted(csv.DictReader(file), key=lambda row: row["settings"])
    assert (crashed["agent"], crashed["unfinished"], crashed["iqm"]) == (f"'{name}", "1", "")
    assert (slow["settings"], fast["settings"], fast["runs"]) == (
        "agent.lr=0.1",
        "agent.lr=0.5",
        "2",
    )
    scores = sorted(run.summary["eval_return_mean"] for run in runs[2:])
    assert [float(fast[key]) for key in ("low", "iqm", "high")] == pytest.approx(
        [scores[0], np.mean(scores), scores[1]]
    )
    page = Path("out/report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page and 'class="unfinished"' in page
    assert "data:image/png;base64" in page and "http" not in page.split("base64")[0]
    clock = [(point.step, point.value) for point in events(runs[0].dir).Scalars("time/seconds")]
    assert read_scalars(runs[0].dir)["time/seconds"] == clock


def test_a_report_takes_away_the_figures_of_the_one_before_but_not_the_users_files(two_envs):
    drl.report(group_by=[], formats=["svg"])
    for name in ("profiles.svg", "aggregate.png"):
        Path("report", name).write_text("The user's work")
    drl.report("source")
    left = {path.name for path in Path("report").iterdir() if path.stem not in ("report", "curves")}
    assert left == {"profiles.svg", "aggregate.png"}
    assert Path("report/report.png").exists() and not Path("report/report.svg").exists()
