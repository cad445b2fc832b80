# A client of the host's daemon. It has no GPU driver and no Vulkan, and is given only the socket.
# docs/installing.md has the commands.
ARG BASE=debian:12-slim
FROM $BASE

RUN apt-get update && \
    apt-get install -y --no-install-recommends python3-numpy python3-pil python3-venv && \
    rm -r /var/lib/apt/lists/*
COPY build/packages/vkinfer-*.whl /tmp/
RUN python3 -m venv --system-site-packages /opt/venv && \
    /opt/venv/bin/pip install --no-index /tmp/vkinfer-*.whl
COPY demo/upscaler.onnx packaging/container/upscale.py /opt/

USER nobody
CMD ["/opt/venv/bin/python", "/opt/upscale.py"]
