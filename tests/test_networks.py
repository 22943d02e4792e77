"""Users' own encoders, torsos, a shared trunk, and nested actions."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import toy_networks
from gymnasium import spaces
from helpers import (
    CONTINUOUS,
    INTERVALS,
    NEURAL,
    assert_same_run,
    broken_run,
    last_state,
    live,
    train,
)
from toy_envs import UNIT, AnySpaces, Match

import drl
from drl.agents.ppo import PPO
from drl.errors import ConfigError
from drl.learning.critics import Critic, Ensemble, policy_and_value
from drl.learning.distributions import Head
from drl.spaces import ActionCodec


def on_pictures(agent, encoder, **tuning):
    kwargs = {"cue": "pixels", "answer": "box" if agent in CONTINUOUS else "discrete"}
    return {"kwargs": kwargs, "tuning": {"encoder": f"toy_networks:{encoder}", **tuning}}


@pytest.mark.parametrize("agent", NEURAL)
def test_every_agent_learns_through_an_encoder_with_batch_norm(agent):
    quick = {"lr": 0.01, "batch_episodes": 16} if agent == "reinforce" else {"lr": 0.01}
    quick = {"lr": 0.005, "train_every": 2, "return_scale": 1} if agent in CONTINUOUS else quick
    options = on_pictures(agent, "Pictures", **quick)
    run = train(agent, "Match-v0", total_steps=900, final_eval_episodes=30, **options)
    assert run.summary["eval_return_mean"] > 0.65  # Without the picture, 0.5 is the best.


@pytest.mark.parametrize(("agent", "encoder"), [("dqn", "Pictures"), ("ppo", "Attention")])
def test_an_encoder_is_compiled_and_resumes_exactly(agent, encoder, capsys):
    options = {**on_pictures(agent, encoder), **INTERVALS, "compile": True, "total_steps": 200}
    run = train(agent, "Match-v0", **options)
    assert_same_run(run.dir, broken_run(agent, "Match-v0", crashes=(150,), **options))
    assert "uncompiled" not in capsys.readouterr().err


@pytest.mark.parametrize("compile", [True, False])
def test_batch_norm_learns_from_updates_and_never_from_acting(compile):
    options = on_pictures("dqn", "Pictures", double=True)
    with live("dqn", "Match-v0", steps=70, num_envs=1, compile=compile, **options) as parts:
        norm = parts.agent.policy.encoder.own.module.layers[1]
        assert norm.training and norm.num_batches_tracked == parts.agent.updates > 0


def test_an_encoder_gets_its_kwargs_and_the_envs_own_values(cli):
    words = "agent=ppo env.id=toy_envs:Match-v0 env.kwargs.cue=pixels total_steps=8 run_dir=run"
    cli(
        "train",
        *words.split(),
        "agent.encoder.kwargs.channels=7",
        "agent.encoder=toy_networks:Pictures",
    )
    assert drl.load_policy("run").network.encoder.size == 7 * 5 * 5
    cli("export", "run=run", "out=policy.pt2")
    for wanted, largest in (({}, 5100), ({"normalize_observations": True}, 2)):
        tuning = {"encoder": "toy_networks:Flat", **wanted}
        with live("ppo", "Match-v0", 200, kwargs={"cue": "large"}, tuning=tuning) as parts:
            seen = parts.agent.policy.encoder(torch.tensor([[5100.0]])).item()
        assert seen == pytest.approx(largest, rel=0.3)


def test_a_nested_observation_reaches_an_encoder_nested_and_loading_imports_nothing():
    tuning = {"encoder": toy_networks.Nested, "lr": 0.02}
    run = train("ppo", "Match-v0", kwargs={"cue": "nested"}, tuning=tuning, final_eval_episodes=20)
    assert run.summary["eval_return_mean"] == 1
    script = f"""
import drl, sys
try: drl.load_policy({str(run.dir)!r})
except drl.DrlError as error: print(error, "toy_networks" in sys.modules)
print(drl.evaluate({str(run.dir)!r}, episodes=5).mean)
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "import toy_networks" in said[0] and said[0].endswith("False") and said[1] == "1.0"


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ("toy_networks:Unflattened", r"should return \[batch, features\].*\(3, 12, 12, 3\)"),
        ({"target": "toy_networks:Flat", "kwargs": {"size": 1}}, "unexpected keyword.*size"),
        ("toy_envs:Match", "subclass of Module"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(encoder, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        train("dqn", "Match-v0", kwargs={"cue": "pixels"}, tuning={"encoder": encoder})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("torso", ["plain", "layer_norm", "residual"])
def test_an_ensemble_gives_what_its_members_would(torso):
    with live("sac", tuning={"torso": torso, "hidden": [6, 6, 5], "activation": "gelu"}) as parts:
        members, rows = [Critic(parts.agent.policy, 1) for _ in "abc"], parts.envs.observations
    for weight in (weight for member in members for weight in member.parameters()):
        torch.nn.init.normal_(weight)
    inputs = torch.from_numpy(rows), torch.rand(3, 1)
    torch.testing.assert_close(
        Ensemble(members)(*inputs), torch.stack([m(*inputs) for m in members])
    )


def test_a_residual_block_adds_to_its_input():
    with live("dqn", tuning={"torso": "residual", "hidden": [4, 4]}) as parts:
        _, block, second, *_ = parts.agent.policy.layers
    torch.nn.init.zeros_(block[-1].weight)
    x = torch.rand(2, 4)
    assert type(second) is type(block) and torch.equal(block(x), x + block[-1].bias)


def test_a_shared_trunk_learns_from_both_losses():
    with live("ppo", tuning={"shared_trunk": True, "critic_weight": 0.5}) as parts:
        agent, rows = parts.agent, torch.from_numpy(parts.envs.observations)
    assert sum(weight.numel() for weight in agent.critic.parameters()) == 17
    policy, value = policy_and_value(agent.policy, agent.critic, rows)
    losses = {"loss/actor": policy.logits.sum(), "loss/critic": value.sum()}
    parts = [agent.optimizers.actor.gradient(loss) for loss in losses.values()]
    assert all(part.any() for part in parts)
    torch.testing.assert_close(agent.optimizers.gradients(losses)["actor"], parts[0] + parts[1] / 2)


def test_target_kl_ends_a_round_early():
    class Counting(PPO):
        minibatches = 0

        def loss(self, batch):
            self.minibatches += 1
            return super().loss(batch)

    def count(**tuning):
        run = train("ppo", total_steps=66, tuning={"target": Counting, "epochs": 9, **tuning})
        return last_state(run.dir)["agent"]["_extra_state"]["minibatches"]

    assert (count(), count(target_kl=1e-12)) == (18, 2)


MIXED = spaces.Dict(
    go=spaces.Discrete(3, start=1),
    how=spaces.Tuple([spaces.Box(2, 10, (2,)), spaces.MultiBinary(2)]),
)


def test_a_mixed_action_has_the_summed_log_probability_of_its_parts():
    outputs, action = torch.randn(1, 9), torch.tensor([[2.0, 0, 1, 0.3, -0.4]])
    policy, d = Head(ActionCodec(MIXED), -1.0)(outputs), torch.distributions
    parts = [d.Categorical(logits=x) for x in outputs[0, :7].split([3, 2, 2])]
    parts += [d.Normal(mean, np.exp(-1)) for mean in outputs[0, 7:]]
    expected = sum(part.log_prob(x) for part, x in zip(parts, action[0], strict=True))
    assert policy.log_prob(action).item() == pytest.approx(expected.item(), rel=1e-5)
    assert policy.entropy().item() == pytest.approx(
        sum(p.entropy() for p in parts).item(), rel=1e-5
    )


@pytest.mark.parametrize("agent", ["reinforce", "actor_critic", "ppo"])
def test_policy_gradients_learn_a_nested_action(agent):
    class Both(Match):
        def __init__(self):
            super().__init__()
            self.action_space = spaces.Dict(pick=self.action_space, rest=spaces.Tuple([UNIT]))

        def step(self, action):
            assert self.action_space.contains(action)
            observation, reward, *rest = super().step(action["pick"])
            return observation, reward - abs(action["rest"][0][0] + self.bit - 0.5), *rest

    tuning = {"lr": 0.02, **({"batch_episodes": 24} if agent == "reinforce" else {})}
    run = train(agent, Both, total_steps=1200, final_eval_episodes=20, tuning=tuning)
    assert run.summary["eval_return_mean"] > 0.75


def test_agents_that_cannot_take_a_nested_action_name_those_that_can():
    with pytest.raises(ConfigError, match=r"that can: reinforce, actor_critic, ppo$"):
        train("sac", lambda: AnySpaces(UNIT, MIXED))
