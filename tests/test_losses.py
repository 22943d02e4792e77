"""Each update rule against numbers worked by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import live
from torch import arange, tensor
from toy_envs import UNIT, AnySpaces

from drl.learning.actors import SquashedActor
from drl.learning.buffer import Batch
from drl.learning.distributions import Gaussian
from drl.learning.losses import difference
from drl.learning.replay import Experience
from drl.learning.rollout import Steps
from drl.learning.transition import Transition
from drl.loop import interact
from drl.spaces import ActionCodec, ObservationCodec

STATES = tensor([[0.0], [1.0]])
TEXTBOOK = {
    "dqn": {"return_scale": None, "double": False, "advantage_learning": 0},
    "sac": {"pessimism": 1, "entropy_per_entry": -1},
}


def linear(name, actions=None, **tuning):
    """An agent over two states whose networks are tables: column s of a layer is state s."""
    both = spaces.Discrete(2), actions or spaces.Discrete(2)
    tuning = {"hidden": [], **TEXTBOOK.get(name, {}), **tuning}
    return live(name, lambda: AnySpaces(*both), tuning=tuning)


def set_table(network, rows):
    with torch.no_grad():
        network.layers[0].weight.copy_(tensor(rows).T)
        network.layers[0].bias.zero_()


@pytest.mark.parametrize(
    ("tuning", "expected"),
    [
        # Q is 2 and 4. The targets are 1 + 0.5 * 10 = 6 and, being terminal, 3.
        ({"loss": "squared"}, (16 + 0.5 * 1) / 2),
        ({"huber_delta": 2}, (2 * (4 - 1) + 0.5 * 0.5) / 2),
        # The learnt network prefers action 0 next, which the target network values at 6.
        ({"loss": "squared", "double": True}, (4 + 0.5 * 1) / 2),
        # The target network rates the second action taken 4 below its best, so 3 becomes 2.
        ({"loss": "squared", "advantage_learning": 0.25}, (16 + 0.5 * 4) / 2),
    ],
)
def test_dqn_loss(tuning, expected):
    with linear("dqn", dueling=False, **tuning) as parts:
        set_table(parts.agent.policy, [[1.0, 2], [4, 3]])
        set_table(parts.agent.target.network, [[7.0, 7], [6, 10]])
        batch = Experience(
            STATES, tensor([1, 0]), tensor([1.0, 3]), tensor([0.5, 0]), STATES.flip(0)
        )
        assert parts.agent.loss(batch, tensor([1, 0.5]))["loss"].item() == expected


def test_dueling_and_action_input_networks():
    with linear("dqn", dueling=True, value_scale=2) as parts:
        set_table(parts.agent.policy, [[1.0, 3, 5], [0, 0, 0]])
        assert parts.agent.policy(STATES)[0].tolist() == [9, 11]
    with linear("dqn", dueling=False, action_input=True) as parts:
        set_table(parts.agent.policy, [[10.0], [20], [1], [2]])
        assert parts.agent.policy(STATES).tolist() == [[11, 12], [21, 22]]


def test_target_network_is_averaged_or_copied_periodically():
    with linear("dqn", dueling=False) as parts:
        set_table(parts.agent.policy, [[8.0, 8], [8, 8]])
        set_table(parts.agent.target.network, [[0.0, 4], [0, 4]])
        parts.agent.target.follow(0.25)
        assert parts.agent.target(STATES).tolist() == [[2, 5], [2, 5]]
    tuning = {"tau": 1, "target_every": 10, "train_every": 1, "lag": False}
    for steps, copied in ((69, False), (70, True), (71, False)):
        with live("dqn", steps=steps, num_envs=1, tuning=tuning) as parts:
            assert torch.equal(parts.agent.target(STATES), parts.agent.policy(STATES)) == copied


def policy_gradient_loss(name, *columns, weights=(), **tuning):
    """The policy takes the sampled actions with chances 0.75 and 0.5; the values are 1 and 2."""
    with linear(name, normalize_advantages=False, **tuning) as parts:
        set_table(parts.agent.policy, [[math.log(3), 0], [0, 0]])
        set_table(parts.agent.critic, [[1.0], [2]])
        losses = parts.agent.loss(Steps(STATES, tensor([0, 1]), *map(tensor, columns)), *weights)
    return {key: value.item() for key, value in losses.items()}


def test_actor_critic_and_reinforce_losses():
    entropy = (-0.75 * math.log(0.75) - 0.25 * math.log(0.25) + math.log(2)) / 2
    actor = -(2 * math.log(0.75) - math.log(0.5)) / 2 - 0.1 * entropy
    expected = pytest.approx(
        {"loss/actor": actor, "loss/critic": 1.0, "train/entropy": entropy}, abs=1e-6
    )
    columns = [2.0, -1], [3.0, 2]
    assert policy_gradient_loss("actor_critic", *columns, entropy_weight=0.1) == expected
    assert (
        policy_gradient_loss(
            "reinforce", *columns, weights=[tensor([0.5, 0.5])], entropy_weight=0.1
        )
        == expected
    )


@pytest.mark.parametrize(
    ("advantages", "objective"),
    [([2.0, -1], (1.2 * 2 - 0.8) / 2), ([-2.0, 1], (-1.5 * 2 + 0.5) / 2)],
)
def test_ppo_clips_only_what_would_gain(advantages, objective):
    old = [math.log(0.5), 0.0]  # So the ratios are 1.5 and 0.5.
    losses = policy_gradient_loss("ppo", advantages, [3.0, 2], old, entropy_weight=0)
    assert losses["loss/actor"] == pytest.approx(-objective)
    assert losses["train/clip_fraction"] == 1
    assert losses["train/kl"] == pytest.approx(-(math.log(1.5) + math.log(0.5)) / 2)


def test_reinforce_returns_bootstrap_only_at_a_cut():
    with linear("reinforce", gamma=0.5) as parts:
        set_table(parts.agent.critic, [[8.0], [8]])
        states, ends = np.zeros((4, 1), np.float32), np.array([[0, 1, 0, 0], [0, 0, 0, 1]], bool)
        steps = Transition(states, np.zeros(4, int), np.array([1.0, 2, 1, 2]), states, *ends)
        assert parts.agent.returns(steps).tolist() == [2, 2, 4, 6]


def test_successors_have_their_own_values_at_the_ends_of_episodes_and_rollouts():
    with linear("actor_critic") as parts:
        set_table(parts.agent.critic, [[3.0], [7]])
        states, successors = np.float32([[0, 1, 1, 0, 0], [1, 0, 1, 0, 1]])[..., None, None]
        ends = np.array([[0, 1, 0, 0, 0], [0, 0, 1, 0, 0]], bool)[..., None]
        values = parts.agent.rollout.values(
            parts.agent._value, Transition(states, None, None, successors, *ends)
        )
    assert np.squeeze(values).tolist() == [[3, 7, 7, 3, 3], [7, 3, 7, 3, 7]]


def test_sac_losses():
    with linear("sac", UNIT, alpha=0.5) as parts:
        agent = parts.agent
        set_table(agent.policy, [[0.0, 0], [0, 0]])  # With no noise, action 0 of a standard normal.
        set_critics(agent.critics, [[1.0, 0, 0], [3, 0, 0]])
        set_critics(agent.targets.network, [[0.0, 6, 0], [0, 4, 0]])
        zero, log_density = torch.zeros(1, 1), -0.5 * math.log(2 * math.pi)
        batch = Experience(STATES[:1], zero, tensor([1.0]), tensor([0.5]), STATES[1:])
        target = 1 + 0.5 * (4 - 0.5 * log_density)
        critic = agent.critic_loss(batch, zero)["loss/critic"]
        assert critic.item() == pytest.approx(((1 - target) ** 2 + (3 - target) ** 2) / 2)
        actor = agent.actor_loss(STATES[:1], zero)
        assert actor["loss/actor"].item() == pytest.approx(0.5 * log_density - 1)
        assert actor["loss/alpha"].item() == pytest.approx(math.log(0.5) * (1 - log_density))


def set_critics(critics, weights):
    """For each critic, the weights of the two states and of the action."""
    with torch.no_grad():
        critics.layers[0].weight.copy_(tensor(weights)[:, None])
        critics.layers[0].bias.zero_()


@pytest.mark.parametrize(("pessimism", "next_q"), [(1, 5), (0.5, 6)])
def test_td3_losses(pessimism, next_q):
    with linear("td3", UNIT, pessimism=pessimism) as parts:
        agent = parts.agent
        set_table(agent.policy, [[math.atanh(0.25)], [0]])
        set_table(agent.target_policy.network, [[0.0], [0]])
        set_critics(agent.critics, [[1.0, 0, 8], [3, 0, 0]])
        set_critics(agent.targets.network, [[0.0, 6, 6], [0, 4, 2]])
        # Noise of 0.2 * 9 is clipped to an action of 0.5, which the targets value at 9 and 5.
        batch = Experience(STATES[:1], tensor([[0.0]]), tensor([1.0]), tensor([0.5]), STATES[1:])
        critic, target = agent.critic_loss(batch, tensor([[9.0]]))["loss/critic"], 1 + 0.5 * next_q
        assert critic.item() == pytest.approx(((1 - target) ** 2 + (3 - target) ** 2) / 2)
        assert agent.actor_loss(STATES[:1])["loss/actor"].item() == pytest.approx(-(1 + 8 * 0.25))


def test_critics_value_the_models_prediction_and_only_successors_train_the_model():
    tuning = {"hidden": [], "dynamics": True, "normalize_observations": False, "critics": 1}
    with live("td3", lambda: AnySpaces(UNIT, UNIT), tuning=tuning) as parts:
        critics, model = parts.agent.critics, parts.agent.critics.dynamics
    set_table(model, [[0.0], [2]])  # An action moves the state by twice itself.
    set_critics(critics, [[0.0, 0, 3]])  # Of the state, the action and the prediction.
    state, action = tensor([[1.0]]), tensor([[0.5]], requires_grad=True)
    q = critics(state, action)
    assert (q.item(), torch.autograd.grad(q, action)[0].item()) == (6, 6)
    replayed = critics(state, action.detach())
    assert torch.autograd.grad(replayed, model.layers[0].weight, allow_unused=True) == (None,)
    stored = Batch(state, action, None, tensor([[-1.0]]), None, None)
    assert model.loss(stored, tensor([0])).item() == 9


def test_the_model_learns_what_an_action_does():
    tuning = {"dynamics": True, "train_every": 1, "buffer_size": 3000, "hidden": [32]}
    with live("sac", "pendulum", 3000, tuning=tuning, compile=True) as parts:
        model, states = parts.agent.critics.dynamics, parts.agent.replay.observations(arange(3000))
    pushed, pulled = (model(states, torch.full((3000, 1), x))[:, 2] for x in (1.0, -1.0))
    # A torque from -2 to 2, at 3 rad/s^2 for each unit, for 0.05 s.
    assert ((pushed - pulled) / model.normalizer.scale[2]).mean().item() == pytest.approx(0.6, 0.15)


def test_td3_moves_its_actor_and_targets_at_every_other_update_and_ddpg_at_each():
    for name, moves in (("td3", [False, True] * 2), ("ddpg", [True] * 4)):
        tuning = {"learning_starts": 50, "train_every": 1, "lag": False}
        with live(name, "pendulum", 50, num_envs=1, tuning=tuning) as parts:
            agent, loop, seen = parts.agent, interact(parts.agent, parts.envs), []
            for _ in moves:
                before = [x.sum().item() for x in agent.target_policy.parameters()]
                next(loop)
                seen.append(before != [x.sum().item() for x in agent.target_policy.parameters()])
        assert seen == moves and len(agent.critics.encoders) == (2 if name == "td3" else 1)


def test_quantile_loss():
    with linear("dqn", dueling=False, quantiles=2) as parts:
        # Each row holds the two quantiles of action 0, then those of action 1.
        set_table(parts.agent.policy, [[0.0, 0, 2, 5.5], [0, 0, 0, 0]])
        set_table(parts.agent.target.network, [[0.0, 0, 0, 0], [6, 10, 0, 14]])
        assert parts.agent.policy(STATES[:1]).tolist() == [[0, 3.75]]
        batch = Experience(STATES[:1], tensor([1]), tensor([1.0]), tensor([0.5]), STATES[1:])
        # Action 0 has the higher mean next, so the targets are 4 and 6. The quantile at 1/4 is 2
        # and 4 below them. The one at 3/4 is 1.5 above the first and 0.5 below the second.
        expected = (1.5 + 3.5) / 4 / 2 + (1 / 4 + 0.125 * 3 / 4) / 2
        assert parts.agent.loss(batch, tensor([1.0]))["loss"].item() == expected


def test_densities_match_torch_distributions():
    torch.manual_seed(0)
    actions, noise = ActionCodec(spaces.Box(-1, 1, (2,))), torch.randn(2, 2)
    normal = torch.distributions.Normal(tensor([[0.3, -0.2]] * 2), math.exp(-0.5))
    ours = Gaussian(normal.mean, torch.full((2,), -0.5))
    log_density, entropy = ours.log_prob(noise), ours.entropy()
    torch.testing.assert_close(log_density, normal.log_prob(noise).sum(1))
    torch.testing.assert_close(entropy, normal.entropy().sum(1))
    actor = SquashedActor(ObservationCodec(spaces.Discrete(2)), actions, [])
    set_table(actor, [[0.3, -0.2, -0.5, -0.5]] * 2)
    squashed = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    action, log_density = actor(STATES, noise)
    torch.testing.assert_close(log_density, squashed.log_prob(action).sum(1))


def test_broadcasting_is_refused():
    with pytest.raises(ValueError, match="should match"):
        difference(torch.zeros(3, 1), torch.zeros(3))


@pytest.mark.parametrize(
    ("name", "bootstrap"), [("q_learning", 8), ("expected_sarsa", 7), ("sarsa", None)]
)
def test_tabular_rules(name, bootstrap):
    with live(name, tuning={"lr": 0.5, "gamma": 0.5, "epsilon_start": 0.5}) as parts:
        agent, q = parts.agent, parts.agent.policy.values.numpy()
        for _ in range(20):
            q[0], q[1] = [2, 2], [4, 8]
            agent.learn(0, 0, 1, 1.0, 1, False, False)
            following = bootstrap or q[1, agent.choose(0, 1)]  # SARSA takes what it backed up.
            assert q[0].tolist() == [2, 2 + 0.5 * (1 + 0.5 * following - 2)]
        agent.learn(0, 0, 0, 1.0, 1, True, False)
        assert q[0, 0] == 1.5


def test_an_option_is_backed_up_over_its_whole_duration():
    with live("options", tuning={"lr": 1, "gamma": 0.5, "subgoals": [2], "option_lr": 1}) as parts:
        agent, q = parts.agent, parts.agent.policy.values.numpy()
        q[2, 0], agent.running[0] = 16, (0, [])
        agent.learn(0, 4, 0, 1.0, 3, False, False)
        assert q[4, 2] == 0
        agent.learn(0, 3, 0, 2.0, 2, False, False)
        assert (q[4, 2], q[3, 2], agent.running) == (1 + 0.5 * 2 + 0.25 * 16, 2 + 0.5 * 16, {})


def test_exploration_rules():
    def shares(values, counts=None, **tuning):
        with live("q_learning", tuning=tuning) as parts:
            explorer, picks = parts.agent.explorer, []
            for _ in range(2000):
                if counts:
                    explorer.counts[0] = counts
                picks.append(explorer.choose(0, values))
        return np.mean(picks)

    assert shares([0.0, 0.0], epsilon_start=0) == pytest.approx(0.5, abs=0.04)
    # The bonuses are sqrt(ln 11 / 9) = 0.516 and sqrt(ln 11) = 1.549.
    assert shares([1.0, 0.0], [9, 1], exploration="ucb") == 1
    assert shares([1.1, 0.0], [9, 1], exploration="ucb") == 0
    # The draws differ by a normal of mean 1 and spread 1.
    assert shares([0.0, 1.0], [1, 1], exploration="thompson") == pytest.approx(0.841, abs=0.03)
