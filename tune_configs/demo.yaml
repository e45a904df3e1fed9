# Collects its own data, so its scores do not compare with the paper's. Its runs are short, to suit two cores.
title: A small sweep on self-collected cheetah data
collect:
  cheetah: {episodes: 200}
methods: [td-jepa, fb, hilp]
seeds: [0, 1]
set:
  steps: 2000
  decay_steps: 2000
  batch_size: 128
  eval_every: 500
  checkpoint_every: 500
  eval_episodes: 2
  clip: false
  td-jepa: {clip: true}
grid:
  target_rate: [0.04, 0.12]
