# Made by `make generate` from docker/Dockerfile.in and docker/matrix.toml. Do not edit.
# From the repository's root: docker build -f docker/huggingface/Dockerfile --target training .
# Steps are few, because on the classic builder each costs as much as the image weighs.
ARG BASE_IMAGE=debian:12-slim
ARG DEVICE=cpu
# A row of the matrix: cpu, gpu, 4.49-cpu, 4.37-cpu, 4.26-cpu.
ARG ROW=${DEVICE}

# hadolint ignore=DL3029
FROM --platform=linux/amd64 ${BASE_IMAGE} AS base
COPY docker/stages/apt-install /usr/local/sbin/

FROM base AS tools
RUN apt-install binutils ca-certificates python3-venv

FROM base AS system
RUN apt-install ca-certificates curl git jq unzip wget xz-utils \
    && echo 'include /opt/python/ld.so.conf' >/etc/ld.so.conf.d/python.conf

FROM tools AS builder
COPY docker /build
ARG ROW
ARG PIP_INDEX_URL
ARG SAGEDOCK_CONDA_CHANNEL
RUN case "${ROW}" in \
    cpu) /build/stages/fill-prefix pytorch cpu;; \
    gpu) /build/stages/fill-prefix pytorch gpu;; \
    4.49-cpu) /build/stages/fill-prefix pytorch 2.6-cpu;; \
    4.37-cpu) /build/stages/fill-prefix pytorch 2.1-cpu;; \
    4.26-cpu) /build/stages/fill-prefix pytorch 1.13-cpu;; \
    esac

FROM builder AS addition
ARG ROW
ARG PIP_INDEX_URL
RUN /build/stages/extend-prefix huggingface "${ROW}"

FROM system AS for-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    HF_HUB_DISABLE_TELEMETRY="1" \
    LANG="C.UTF-8" \
    ORT_DISABLE_TELEMETRY="1" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="huggingface" \
    SAGEDOCK_ROW="cpu"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="huggingface" \
    sagedock.role="inference" \
    sagedock.row="cpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-gpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    HF_HUB_DISABLE_TELEMETRY="1" \
    LANG="C.UTF-8" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="gpu" \
    SAGEDOCK_FRAMEWORK="huggingface" \
    SAGEDOCK_ROW="gpu" \
    USERNAME="sagedock"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="huggingface" \
    sagedock.role="inference" \
    sagedock.row="gpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-4.49-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    HF_HUB_DISABLE_TELEMETRY="1" \
    LANG="C.UTF-8" \
    ORT_DISABLE_TELEMETRY="1" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="huggingface" \
    SAGEDOCK_ROW="4.49-cpu"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="huggingface" \
    sagedock.role="inference" \
    sagedock.row="4.49-cpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-4.37-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    HF_HUB_DISABLE_TELEMETRY="1" \
    LANG="C.UTF-8" \
    ORT_DISABLE_TELEMETRY="1" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="huggingface" \
    SAGEDOCK_ROW="4.37-cpu"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="huggingface" \
    sagedock.role="inference" \
    sagedock.row="4.37-cpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-4.26-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    HF_HUB_DISABLE_TELEMETRY="1" \
    LANG="C.UTF-8" \
    ORT_DISABLE_TELEMETRY="1" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="huggingface" \
    SAGEDOCK_ROW="4.26-cpu"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="huggingface" \
    sagedock.role="inference" \
    sagedock.row="4.26-cpu"
EXPOSE 8080
CMD ["serve"]

# hadolint ignore=DL3006
FROM for-${ROW} AS runtime
COPY --from=builder /opt/python /opt/python
COPY --from=addition /addition /
RUN xargs --no-run-if-empty rm -r </removed && rm /removed

FROM runtime AS code
COPY . /opt/sagedock
RUN /opt/sagedock/docker/stages/finish-code

FROM runtime AS training-system
# With no host key, sshd cannot start.
RUN apt-install g++ make openmpi-bin openssh-server \
    && ldconfig \
    && rm /etc/ssh/ssh_host_* \
    && install -d -m 1777 /opt/ml /opt/ml/output \
    && ln -s /opt/sagedock/compat/mpirun /usr/local/bin/mpirun

FROM training-system AS training
LABEL sagedock.role="training"
CMD ["train"]
COPY --from=code /opt/sagedock /opt/sagedock

FROM runtime AS inference-system
ARG COMPILER=""
RUN apt-install "${COMPILER}" && ldconfig

FROM inference-system AS inference
COPY --from=code /opt/sagedock /opt/sagedock
