# The trainer on the local engine, with no GPU. It has no Java: its episodes run on a pool.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home delta-world
ENV PATH=/opt/venv/bin:$PATH PIP_CERT=/etc/ssl/certs/ca-certificates.crt

FROM system AS torch
COPY docker/cpu_torch.py /tmp/
RUN python3 -m venv /tmp/installer \
    && /tmp/installer/bin/pip install --no-cache-dir py-rattler==0.28.0 \
    && SSL_CERT_FILE=$PIP_CERT RATTLER_CACHE_DIR=/tmp/conda XDG_CACHE_HOME=/tmp/conda \
        /tmp/installer/bin/python /tmp/cpu_torch.py /opt/venv \
    && rm -r /tmp/installer /tmp/conda /opt/venv/include \
    && python -m compileall -q -j 0 -x /testing/ /opt/venv/lib/python3.13/site-packages/torch /opt/venv/lib/python3.13/site-packages/sympy

FROM torch AS packages
COPY pyproject.toml constraints.txt docker/requirements.py /tmp/build/
RUN --mount=type=cache,target=/var/cache/pip cd /tmp/build \
    && python requirements.py train >requirements.txt \
    && sed -i '/^torch==/d' constraints.txt \
    && pip install --cache-dir /var/cache/pip -c constraints.txt -r requirements.txt hatchling \
    && rm -r /opt/venv/lib/python3.13/site-packages/pyspark/jars

FROM packages
COPY pyproject.toml README.md /tmp/build/
COPY src /tmp/build/src
RUN pip install --no-cache-dir --no-deps --no-build-isolation /tmp/build && rm -r /tmp/build
USER 10001:10001
WORKDIR /home/delta-world
ENTRYPOINT ["tini", "--", "delta-world"]
