# Any game: env=atari env.id=ALE/Seaquest-v5
id: ALE/Breakout-v5
suite: atari
eval_max_steps: 27_000  # The emulator's own limit of 108,000 frames.
