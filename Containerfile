# One image for the daemon, the scorer and the chart's removal job.
FROM python:3.12-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends binutils
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY smid smid
COPY checks checks
COPY remediations remediations
COPY systemd systemd
COPY packaging/trim .
RUN pip install --no-cache-dir --no-compile --ignore-installed --root /out . && ./trim /out/usr/local/lib/python3.12 /out

FROM python:3.12-slim-bookworm
COPY --from=build /out/usr/local /usr/local

# NVML and CUDA must be the host's own, to match its kernel module. These links show the loader those files under /host,
# and none of the host's other libraries; it skips those that lead nowhere. smid finds the GPU Operator's by itself,
# and beside libcuda the parts of its compiler whose names change with the driver.
# The NVIDIA container runtime is not used, since it refuses to start a container on a node whose driver is broken.
RUN set -e; n=0; \
    for folder in usr/lib64 usr/lib/x86_64-linux-gnu usr/lib/aarch64-linux-gnu usr/lib/x86_64-linux-gnu/nvidia/current \
                  usr/lib home/kubernetes/bin/nvidia/lib64 usr/lib/nvidia/tesla; do \
        n=$((n + 1)); mkdir -p /opt/nvml/$n; \
        for name in nvidia-ml cuda nvidia-ptxjitcompiler; do ln -s /host/$folder/lib$name.so.1 /opt/nvml/$n/; done; \
    done
ENV LD_LIBRARY_PATH=/opt/nvml/1:/opt/nvml/2:/opt/nvml/3:/opt/nvml/4:/opt/nvml/5:/opt/nvml/6:/opt/nvml/7 \
    NVIDIA_VISIBLE_DEVICES=void

ENTRYPOINT ["smid"]
CMD ["run"]
