title: TD-JEPA, Table 1
sweeps: [dmc-pixels.yaml, dmc-state.yaml, ogbench-pixels.yaml, ogbench-state.yaml]
