title: DeepMind Control from states
data: ../data
datasets: [walker, cheetah, quadruped, pointmass]
pixels: false
methods: [laplacian, icvf, hilp, fb, rldp, byol, byol-gamma, td-jepa]
preset: paper
seeds: [0, 1, 2, 3, 4]
set: {episodes: 5000}
grid:
  task_learning_rate: [1e-4, 1e-5]
  td-jepa: &td-jepa {ortho_weight: [0.01, 0.1, 1]}
  td-jepa-sym: *td-jepa
  td-jepa-contrastive: *td-jepa
  fb: {ortho_weight: [0.1, 1, 10]}
  rldp: &latent {ortho_weight: [0.001, 0.01, 0.1]}
  byol: *latent
  byol-gamma: *latent
  laplacian: {ortho_weight: [0, 0.1, 1]}
  hilp: &goals {random_goal_probability: [0.2, 0.375, 0.5]}
  icvf: *goals
