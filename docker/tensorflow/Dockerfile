# Made by `make generate` from docker/Dockerfile.in and docker/matrix.toml. Do not edit.
# From the repository's root: docker build -f docker/tensorflow/Dockerfile --target training .
# Steps are few, because on the classic builder each costs as much as the image weighs.
ARG BASE_IMAGE=debian:12-slim
ARG DEVICE=cpu
# A row of the matrix: cpu, gpu, 2.14-cpu.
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
RUN /build/stages/fill-prefix tensorflow "${ROW}"

FROM system AS for-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    LANG="C.UTF-8" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="tensorflow" \
    SAGEDOCK_ROW="cpu" \
    TF_USE_LEGACY_KERAS="1"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="tensorflow" \
    sagedock.role="inference" \
    sagedock.row="cpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-gpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    LANG="C.UTF-8" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="gpu" \
    SAGEDOCK_FRAMEWORK="tensorflow" \
    SAGEDOCK_ROW="gpu" \
    TF_USE_LEGACY_KERAS="1"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="tensorflow" \
    sagedock.role="inference" \
    sagedock.row="gpu"
EXPOSE 8080
CMD ["serve"]

FROM system AS for-2.14-cpu
# hadolint ignore=DL3064
ENV PATH=/opt/python/bin:${PATH} \
    LANG="C.UTF-8" \
    PIP_ROOT_USER_ACTION="ignore" \
    PYTHONUNBUFFERED="1" \
    SAGEDOCK_DEVICE="cpu" \
    SAGEDOCK_FRAMEWORK="tensorflow" \
    SAGEDOCK_ROW="2.14-cpu"
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port="true" \
    com.amazonaws.sagemaker.capabilities.multi-models="true" \
    sagedock.framework="tensorflow" \
    sagedock.role="inference" \
    sagedock.row="2.14-cpu"
EXPOSE 8080
CMD ["serve"]

# hadolint ignore=DL3006
FROM for-${ROW} AS runtime
COPY --from=builder /opt/python /opt/python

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
