id: CliffWalking-v1
# It has no time limit, and a greedy policy can walk into a wall for ever.
eval_max_steps: 200
