# Collects its own data, so its scores do not compare with the paper's. Its runs are short, to suit two cores.
title: A small sweep on self-collected cheetah data
collect:
  cheetah: {episodes: 200}
methods: [td-jepa, fb, hilp]
seeds: [0, 1]
set:
  steps: 2400
  decay_steps: 2400
  batch_size: 128
  eval_every: 800
  checkpoint_every: 400
  eval_episodes: 2
  clip: false
  td-jepa: {clip: true}
grid:
  discount: [0.96, 0.99]
