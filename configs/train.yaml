# Later entries win, and the command line wins over them all.
# `drl train --help` lists every setting with its default.
defaults:
  - _self_
  - agent: dqn
  - images: null  # The agent's, once the env is seen to show images.
  - env: lunarlander
  - optional tuned: ${agent}/${env}
