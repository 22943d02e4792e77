format_version: 4
agent:
  name: dqn
  target: drl.agents.dqn:DQN
  gamma: 0.99
  lr: 0.0004
  lr_decay_steps: 0
  lr_final_fraction: 0.05
  encoder: null
  convolutions:
  - - 2
    - 4
    - 4
  hidden:
  - 4
  torso: plain
  activation: relu
  normalize_observations: true
  normalize_images: true
  observation_spread: 2.0
  max_grad_norm: 10.0
  weight_decay: 0.1
  buffer_size: 16
  batch_size: 4
  learning_starts: 20
  train_every: 4
  gradient_steps: 1
  n_step: 3
  tau: 0.02
  return_scale: 1.5
  hindsight: false
  hindsight_goals: 4
  lag: true
  epsilon_start: 1.0
  epsilon_end: 0.02
  epsilon_decay: linear
  epsilon_per: step
  epsilon_duration: 400
  epsilon_factor: 0.995
  memory: null
  memory_size: 64
  sequence_length: 16
  epsilon_hold: 3
  hold_law: zeta
  epsilon_waits: true
  target_every: 1
  double: false
  advantage_learning: 0.3
  dueling: true
  value_scale: 1.0
  action_input: false
  quantiles: 0
  loss: huber
  huber_delta: 1.0
  prioritized: false
  priority_alpha: 0.6
  priority_beta: 0.4
  priority_beta_steps: 100000
  burn_in: 4
env:
  name: gym
  id: toy_envs:Match-v0
  suite: null
  kwargs:
    cue: pixels
  eval_kwargs: {}
  metrics: []
  masks: auto
  envpool: false
  wrappers:
  - target: gymnasium.wrappers:FrameStackObservation
    kwargs:
      stack_size: 2
  shaping: null
  curriculum: []
  remake_each_episode: false
  solved_return: null
  eval_max_steps: null
  own_return: innermost
  exclusive: false
  images:
    channels: auto
    scale: bounds
    stacked: auto
seed: 0
total_steps: 64
total_episodes: null
stop_return: null
num_envs: 2
workers: 1
eval_every: 32
eval_episodes: 2
best_by: null
final_eval_episodes: 2
average_steps: 10000
checkpoint_every: 0
keep_checkpoints: 3
log_every: 100
video_every: 0
progress: false
device: cpu
compile: false
threads: 1
init_from: null
has_image_defaults: true
