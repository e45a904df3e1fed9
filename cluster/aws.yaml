# A head on AWS, with GPU and CPU workers that exist only while there is work. Fill in each YOUR_ value
# (see docs/cluster.md), then from the root of the checkout:
#   ray up cluster/aws.yaml --disable-usage-stats
cluster_name: tdjepa
auth_mode: token
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # a stopped node's disk still costs money
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # keeps the head free for the commands' own processes
    node_config: &node
      InstanceType: m6i.2xlarge
      ImageId: YOUR_IMAGE
      IamInstanceProfile: {Name: tdjepa-head}
      SecurityGroupIds: [YOUR_SECURITY_GROUP]  # the group that Ray would make opens SSH to everyone
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: tdjepa-worker}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *node
      InstanceType: m6i.4xlarge
      IamInstanceProfile: {Name: tdjepa-worker}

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
  - pip install --quiet boto3==1.45.12 botocore==1.45.12
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379
