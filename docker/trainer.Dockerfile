# The trainer and the sampler, on NeMo RL's own image. No package of that image changes its version.
# It has CUDA 13, which needs NVIDIA's driver 580 or later.
ARG BASE_IMAGE=nvcr.io/nvidia/nemo-rl:v0.7.0

FROM ${BASE_IMAGE} AS system
USER root
# The base keeps its Python, and the files that its environments link to, in root's home.
# As they start, its workers compile Megatron's dataset helpers in place, and patch and lock four files of their packages.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home delta-world \
    && chmod o+x /root \
    && find /opt/nemo-rl -type d -path '*/megatron/core/datasets' -exec chown -R 10001 {} + \
    && for packages in /opt/ray_venvs/*/lib/python3*/site-packages; do \
        for file in vllm/v1/executor/ray_executor.py vllm/model_executor/models/llama_eagle3.py \
            vllm/tool_parsers/hermes_tool_parser.py transformer_engine/pytorch/triton/permutation.py; do \
            if [ -e "$packages/$file" ]; then \
                touch "$packages/$file.patch_lock" && chown 10001 "$packages/$file" "$packages/$file.patch_lock" || exit 1; \
            fi; \
        done; \
    done
ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt
ENV SAMPLER_PYTHON=/opt/ray_venvs/nemo_rl.models.generation.vllm.vllm_worker_async.VllmAsyncGenerationWorker/bin/python
COPY src/delta_world/engines/vllm_repair.py /tmp/
RUN "$SAMPLER_PYTHON" /tmp/vllm_repair.py && rm /tmp/vllm_repair.py

FROM system AS packages
COPY pyproject.toml docker/requirements.py docker/install_beside.py /tmp/build/
RUN --mount=type=cache,target=/var/cache/pip cd /tmp/build \
    && { python requirements.py train && echo hatchling; } | PIP_CACHE_DIR=/var/cache/pip python install_beside.py \
    && rm -r "$(python -c 'import pyspark; print(pyspark.__path__[0])')/jars"

FROM packages AS compiled
# The base's packages are not compiled, and only root may write beside them. Ray is compiled now, because it gives its
# agents a fixed 15 seconds to start.
ENV PYTHONPYCACHEPREFIX=/opt/pycache
RUN python -c "import aiohttp.web, compileall, ray.dashboard.agent, ray.scripts.scripts; \
compileall.compile_dir(ray.__path__[0], quiet=2)" \
    && chown -R 10001 /opt/pycache
# What the run's user cannot import fails the build here, and not a run that holds a GPU. It is compiled on the way.
ARG TRAINER_PYTHON=/opt/ray_venvs/nemo_rl.models.policy.workers.megatron_policy_worker.MegatronPolicyWorker/bin/python
USER 10001:10001
RUN export HOME=/home/delta-world \
    && python -c "import nemo_rl.algorithms.grpo" \
    && "$SAMPLER_PYTHON" -c "import vllm.v1.engine.async_llm, nemo_rl.models.generation.vllm.vllm_worker_async" \
    && "$TRAINER_PYTHON" -c "import megatron.bridge, nemo_rl.models.policy.workers.megatron_policy_worker"
USER root

FROM compiled
COPY pyproject.toml README.md /tmp/build/
COPY src /tmp/build/src
# In a folder of its own, because PYTHONPATH reaches the workers' environments too, and must bring them nothing else.
RUN PYTHONDONTWRITEBYTECODE=1 python -m pip install --no-cache-dir --no-compile --no-deps --no-build-isolation \
        --target /opt/delta-world /tmp/build \
    && rm -r /tmp/build
COPY docker/tini /opt/delta-world/bin/tini
ENV PATH=/opt/delta-world/bin:$PATH PYTHONPATH=/opt/delta-world HOME=/home/delta-world
USER 10001:10001
WORKDIR /home/delta-world
ENTRYPOINT ["tini", "--", "delta-world"]
