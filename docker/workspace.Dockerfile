# The episode service: Java, Spark and Delta's jars, and no torch. The chart's small helper pods use it too.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BASE_IMAGE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates default-jre-headless libseccomp2 python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home delta-world
ENV PATH=/opt/venv/bin:$PATH PIP_CERT=/etc/ssl/certs/ca-certificates.crt XDG_CACHE_HOME=/opt/cache

FROM system AS packages
COPY pyproject.toml constraints.txt docker/requirements.py /tmp/build/
RUN --mount=type=cache,target=/var/cache/pip cd /tmp/build \
    && python3 -m venv /opt/venv \
    && python requirements.py >requirements.txt \
    && pip install --cache-dir /var/cache/pip -c constraints.txt -r requirements.txt hatchling kubernetes

FROM packages AS jars
# Java is given the system's certificates, as pip is, for builds behind a proxy with an authority of its own.
RUN apt-get update && apt-get install -y --no-install-recommends p11-kit \
    && trust extract --overwrite --format=java-cacerts --filter=ca-anchors --purpose=server-auth /etc/ssl/certs/java/cacerts
COPY src/delta_world/core/errors.py /tmp/fetch/delta_world/core/
COPY src/delta_world/workspace/jars.py /tmp/fetch/delta_world/workspace/
RUN cd /tmp/fetch && python -c "from delta_world.workspace.jars import ensure_jars; ensure_jars('java')"

FROM packages
COPY --from=jars --chown=10001:10001 /opt/cache /opt/cache
COPY pyproject.toml README.md /tmp/build/
COPY src /tmp/build/src
RUN pip install --no-cache-dir --no-deps --no-build-isolation /tmp/build && rm -r /tmp/build
USER 10001:10001
WORKDIR /home/delta-world
EXPOSE 8080
ENTRYPOINT ["tini", "--", "delta-world"]
CMD ["serve", "--host", "0.0.0.0"]
