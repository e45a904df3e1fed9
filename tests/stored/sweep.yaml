title: A stored sweep
collect:
  pendulum: {domain: Pendulum-v1, episodes: 2}
methods: [td-jepa, fb]
set:
  steps: 20
  eval_every: 20
  checkpoint_every: 0
  batch_size: 16
  actor_width: 16
  successor_width: 16
  flow_width: 16
  task_width: 16
  task_size: 8
  state_size: 8
  log_every: 10
  eval_episodes: 1
  inference_samples: 500
  clip: false
