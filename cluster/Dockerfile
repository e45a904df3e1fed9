# One image for the head and all workers. From the root of the checkout:
#   docker build --file cluster/Dockerfile --tag tdjepa-ray:0.1.0 .
# CUDA comes with torch's wheels, and the driver from the host.
FROM python:3.14-slim

RUN useradd --create-home --uid 1000 ray
WORKDIR /opt/tdjepa-ray
# A container reads no ~/.bashrc, so this repeats environment.sh. `graphics` brings in NVIDIA's EGL library.
# GKE mounts the driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=/opt/tdjepa-ray/.venv/bin:$PATH:/usr/local/nvidia/bin \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics

# The code comes last, so that changing it does not install everything again.
COPY pyproject.toml constraints.txt .python-version README.md ./
COPY install install
COPY cluster/setup.sh cluster/environment.sh cluster/
COPY tdjepa_ray/__init__.py tdjepa_ray/
# The user cannot write bytecode later, so it is compiled now.
RUN UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 bash cluster/setup.sh \
    && rm -rf build /var/lib/apt/lists/* && chown -R ray /home/ray
COPY tune_configs tune_configs
COPY tdjepa_ray tdjepa_ray

USER 1000
WORKDIR /home/ray
CMD ["tdjepa", "doctor"]
