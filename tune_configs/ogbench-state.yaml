title: OGBench from states
data: ../data
pixels: false
methods: [laplacian, icvf, hilp, fb, rldp, byol, byol-gamma, td-jepa]
preset: paper
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
set: {episodes: 1000}
grid:
  task_learning_rate: [1e-4, 1e-5]
  fb: {ortho_weight: [100, 1000]}
  laplacian: {ortho_weight: [0, 1]}
  hilp: &goals {random_goal_probability: [0.375, 0.5]}
  icvf: *goals
sweeps:
  - datasets:
      - antmaze-medium-navigate
      - antmaze-large-navigate
      - antmaze-medium-stitch
      - antmaze-large-stitch
      - antmaze-medium-explore
    grid:
      td-jepa: &navigation {ortho_weight: [0.1, 1]}
      td-jepa-sym: *navigation
      td-jepa-contrastive: *navigation
      rldp: &latent {ortho_weight: [0.001, 0.01]}
      byol: *latent
      byol-gamma: *latent
  - datasets:
      - cube-single
      - cube-double
      - scene
      - puzzle-3x3
    grid:
      td-jepa: &manipulation {ortho_weight: [1, 10]}
      td-jepa-sym: *manipulation
      td-jepa-contrastive: *manipulation
      rldp: {ortho_weight: [0.01, 0.1]}
      byol: &byol {ortho_weight: [0.01, 0.1]}
      byol-gamma: *byol
