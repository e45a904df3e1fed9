# Each fine-tuning starts from the best zero-shot trial of its dataset and method.
# In Table 1's folder, those trials are found finished.
title: TD-JEPA, Figure 4
sweeps: dmc-pixels.yaml
methods: [td-jepa, fb]
finetune:
  task: {walker-pixels: run, cheetah-pixels: run, quadruped-pixels: run, pointmass-pixels: square}
  mode: [offline, online]
  variant: [full, frozen-encoder, scratch]
