# A head on Google Cloud, with GPU and CPU workers that exist only while there is work. Fill in each YOUR_ value
# (see docs/cluster.md), then from the root of the checkout:
#   ray up cluster/gcp.yaml --disable-usage-stats
cluster_name: tdjepa
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1
  availability_zone: us-central1-a
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps the head free for the commands' own processes
    node_config: &node
      machineType: n2-standard-8
      disks:
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2404-nvidia-580
      networkInterfaces:  # a project's default network opens SSH to everyone
        - subnetwork: projects/YOUR_PROJECT/regions/us-central1/subnetworks/tdjepa
          accessConfigs: [{name: External NAT, type: ONE_TO_ONE_NAT}]
      serviceAccounts:  # `ray up` makes this account; workers need it to read the bucket
        - email: ray-autoscaler-sa-v1@YOUR_PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      machineType: g2-standard-8  # comes with one L4
      scheduling: {onHostMaintenance: TERMINATE}
      metadata:
        items: [{key: install-nvidia-driver, value: "True"}]
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *node
      machineType: n2-standard-16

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
head_setup_commands:  # for the autoscaler
  - pip install --quiet google-api-python-client==2.204.1
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
