# shellcheck shell=bash
# What every shell on a node needs. Source it; `setup.sh --login` makes ~/.bashrc do so.
PATH="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.venv/bin:$PATH"
export PATH
export RAY_ADDRESS=auto  # without it, a command would start a private Ray beside the cluster
export RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/  # Ray would still report that reports are off

# Without this file, a head asks the cloud metadata addresses which cloud it is on. `ray up` writes its own.
[ -e ~/ray_bootstrap_config.yaml ] || echo 'provider: {type: local}' >~/ray_bootstrap_config.yaml
