# One image for the daemon, the scorer and the chart's removal job.
FROM python:3.12-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY smid smid
COPY checks checks
COPY remediations remediations
COPY systemd systemd
RUN python -m venv /opt/smid && /opt/smid/bin/pip install --no-cache-dir .

FROM python:3.12-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends libudev1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/smid /opt/smid

# NVML and CUDA must be the host's own, to match its kernel module. These links show the loader those files under /host,
# and none of the host's other libraries; it skips those that lead nowhere. smid finds the GPU Operator's by itself,
# and beside libcuda the parts of its compiler whose names change with the driver.
# The NVIDIA container runtime is not used, since it refuses to start a container on a node whose driver is broken.
RUN set -e; n=0; \
    for folder in usr/lib64 usr/lib/x86_64-linux-gnu usr/lib/aarch64-linux-gnu usr/lib/x86_64-linux-gnu/nvidia/current \
                  usr/lib home/kubernetes/bin/nvidia/lib64; do \
        n=$((n + 1)); mkdir -p /opt/nvml/$n; \
        for name in nvidia-ml cuda nvidia-ptxjitcompiler; do ln -s /host/$folder/lib$name.so.1 /opt/nvml/$n/; done; \
    done
ENV LD_LIBRARY_PATH=/opt/nvml/1:/opt/nvml/2:/opt/nvml/3:/opt/nvml/4:/opt/nvml/5:/opt/nvml/6 \
    NVIDIA_VISIBLE_DEVICES=void \
    PATH=/opt/smid/bin:$PATH

ENTRYPOINT ["smid"]
CMD ["run"]
