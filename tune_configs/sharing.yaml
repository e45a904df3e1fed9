# The five ways for actor and critic to share an encoder, from a zero-shot agent and from scratch.
title: Sharing the encoder
sweeps: dmc-pixels.yaml
methods: td-jepa
finetune:
  task: {walker-pixels: run, cheetah-pixels: run, quadruped-pixels: run, pointmass-pixels: square}
  mode: online
  variant: [full, scratch]
  grid:
    sharing: [separate, actor, critic, both, stem]
