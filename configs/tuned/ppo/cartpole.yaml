# @package _global_
total_steps: 80_000
eval_every: 10_000
