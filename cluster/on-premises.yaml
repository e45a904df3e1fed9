# Machines of your own, on a private network. Fill in each YOUR_ value, then from the root of the checkout:
#   ray up cluster/on-premises.yaml --disable-usage-stats
cluster_name: tdjepa
auth_mode: token

provider:
  type: local
  head_ip: YOUR_HEAD_IP
  worker_ips: [YOUR_WORKER_IPS]  # Ray finds each machine's CPUs and GPUs
auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/tdjepa  # is copied to the head, so make a key for this cluster alone

# Named one by one, since `ray up` reads every file of a mounted folder, even those that it does not upload.
file_mounts:
  ~/tdjepa-ray/tdjepa_ray: tdjepa_ray
  ~/tdjepa-ray/cluster: cluster
  ~/tdjepa-ray/install: install
  ~/tdjepa-ray/tune_configs: tune_configs
  ~/tdjepa-ray/pyproject.toml: pyproject.toml
  ~/tdjepa-ray/constraints.txt: constraints.txt
  ~/tdjepa-ray/.python-version: .python-version
  ~/tdjepa-ray/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - bash ~/tdjepa-ray/cluster/setup.sh --login
head_start_ray_commands:
  - ray stop
  # Ray 2.61's default autoscaler never starts the workers of a fixed list of machines.
  - >-
    export RAY_enable_autoscaler_v2=0;
    ulimit -n hard; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
