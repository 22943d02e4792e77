defaults:
  - atari
  - _self_
id: ALE/Pong-v5
