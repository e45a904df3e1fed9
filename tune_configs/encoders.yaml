# The paper's Table 2: the baselines from states with no state encoder, a shallow one and a deep one.
# icvf is left out, since it needs a φ of ψ's size.
title: The baselines' state encoder
methods: [laplacian, hilp, fb, rldp, byol, byol-gamma]
sweeps:
  - sweeps: [dmc-state.yaml, ogbench-state.yaml]
    set: {state_encoder: false}
  - sweeps: [dmc-state.yaml, ogbench-state.yaml]
    set: {state_depth: 0, state_size: 256}
  - sweeps: dmc-state.yaml
    set: {state_width: 256, state_depth: 2, state_size: 50}
  - sweeps: ogbench-state.yaml
    set: {state_width: 512, state_depth: 4, state_size: 50}
