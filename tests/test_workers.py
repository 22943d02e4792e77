"""Envs in worker processes. `test_resume.py` and `test_failures.py` cover resumes and faults."""

import multiprocessing
import threading

import numpy as np
import pytest
from helpers import assert_same_run, train

from drl.envs.mailbox import Mailbox


def test_messages_of_any_length_arrive_whole_and_in_order():
    rng, mailbox = np.random.default_rng(0), Mailbox(multiprocessing)
    # Pickling adds a few bytes, so some of these fill a piece exactly.
    messages = [rng.bytes(n) for n in (0, 1, *range(2**16 - 30, 2**16 + 2), 10**6, 3)]
    sender = threading.Thread(target=lambda: [mailbox.put(m, lambda: True) for m in messages])
    sender.start()
    assert [mailbox.take(lambda: True) for _ in messages] == messages
    sender.join()


def test_nobody_waits_for_a_dead_process():
    with pytest.raises(EOFError):
        Mailbox(multiprocessing).take(alive=lambda: False)
    with pytest.raises(EOFError):
        Mailbox(multiprocessing).put(bytes(10**6), alive=lambda: False)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_change_nothing_with_nested_observations(start_method, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda **_: start_method)
    options = {"kwargs": {"cue": "nested", "answer": "multi"}, "total_steps": 150, "num_envs": 5}
    assert_same_run(*(train("ppo", "Match-v0", workers=count, **options).dir for count in (1, 2)))


def train_with_automatic_workers():
    return train("q_learning", workers="auto", total_steps=9).summary["steps"]


def test_automatic_workers_bear_a_pool_whose_processes_may_have_no_children():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(train_with_automatic_workers) == 9


def test_workers_change_nothing_in_a_curriculum():
    stages = [{"kwargs": {"start": [4, y]}, "until_return": 0, "window": 3} for y in (3, 2, 1)]
    options = {"env.curriculum": stages, "num_envs": 7, "tuning": {"epsilon_start": 0.1}}
    runs = [train("q_learning", "gridworld", workers=count, **options) for count in (1, 3)]
    assert_same_run(runs[0].dir, runs[1].dir)
