#!/usr/bin/env bash
# Makes this machine a node: the libraries for rendering, and this checkout in its .venv, at the pinned versions.
#
#   cluster/setup.sh [--login]
#
# --login puts the environment into ~/.bashrc, which is the only way to reach the shell of `ray submit`.
# Python must be of the same version on every node. PYTHON names an interpreter, which uv otherwise finds or downloads.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "${1:-}" = --login ]; then
  line="source $(printf %q "$PWD/cluster/environment.sh")"
  grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
fi
source cluster/environment.sh

# EGL and OSMesa; then what uv's own venv needs, and torch.compile on a GPU.
packages=(libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0 libglx0 libosmesa6 ca-certificates python3-venv python3-dev g++)
as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo --non-interactive)
if dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  :
elif "${as_root[@]}" apt-get --version >/dev/null 2>&1; then
  # A machine that has just booted is often updating itself, and holds apt's locks.
  apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600)
  for _ in {1..10}; do "${apt[@]}" update && break; sleep 10; done
  "${apt[@]}" install --no-install-recommends "${packages[@]}"
else
  echo "Cannot run apt-get as root. If \`tdjepa doctor\` finds something missing, ask for: ${packages[*]}" >&2
fi

install/venv.sh
