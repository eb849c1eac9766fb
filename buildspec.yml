# Builds, tests and pushes one framework's two images for one row.
# See docs/reference/building.md. `make generate` writes the list of builds.
version: 0.2

batch:
  fast-fail: false
  build-list:
    - identifier: pytorch_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: cpu}}
    - identifier: pytorch_2_6_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: cpu, FRAMEWORK_VERSION: "2.6"}}
    - identifier: pytorch_2_1_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: cpu, FRAMEWORK_VERSION: "2.1"}}
    - identifier: pytorch_1_13_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: cpu, FRAMEWORK_VERSION: "1.13"}}
    - identifier: huggingface_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: huggingface, DEVICE: cpu}}
    - identifier: huggingface_4_49_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: huggingface, DEVICE: cpu, FRAMEWORK_VERSION: "4.49"}}
    - identifier: huggingface_4_37_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: huggingface, DEVICE: cpu, FRAMEWORK_VERSION: "4.37"}}
    - identifier: huggingface_4_26_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: huggingface, DEVICE: cpu, FRAMEWORK_VERSION: "4.26"}}
    - identifier: tensorflow_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tensorflow, DEVICE: cpu}}
    - identifier: tensorflow_2_14_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tensorflow, DEVICE: cpu, FRAMEWORK_VERSION: "2.14"}}
    - identifier: chainer_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: chainer, DEVICE: cpu}}
    - identifier: tabular_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tabular, DEVICE: cpu}}
    - identifier: tabular_1_4_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tabular, DEVICE: cpu, FRAMEWORK_VERSION: "1.4"}}
    - identifier: tabular_1_2_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tabular, DEVICE: cpu, FRAMEWORK_VERSION: "1.2"}}
    - identifier: tabular_1_0_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tabular, DEVICE: cpu, FRAMEWORK_VERSION: "1.0"}}
    - identifier: pytorch_gpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: gpu}}
    - identifier: huggingface_gpu
      env: {privileged-mode: true, variables: {FRAMEWORK: huggingface, DEVICE: gpu}}
    - identifier: tensorflow_gpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tensorflow, DEVICE: gpu}}
    - identifier: chainer_gpu
      env: {privileged-mode: true, variables: {FRAMEWORK: chainer, DEVICE: gpu}}

env:
  shell: bash
  variables:
    BASE_IMAGE: debian:12-slim

phases:
  install:
    runtime-versions:
      python: 3.12
    commands:
      - |
        test -n "$FRAMEWORK" && test -n "$DEVICE" ||
          { echo "Start a batch build, or set FRAMEWORK and DEVICE." >&2; false; }
      - make install
      - . .venv/bin/activate
  build:
    commands:
      - ROW="${FRAMEWORK_VERSION:+$FRAMEWORK_VERSION-}$DEVICE"
      - CHOICE="--device $DEVICE ${FRAMEWORK_VERSION:+--framework-version $FRAMEWORK_VERSION}"
      - sagedock build "$FRAMEWORK" $CHOICE --base-image "$BASE_IMAGE"
      - sagedock check --image "sagedock/$FRAMEWORK-training:$ROW"
      - sagedock check --image "sagedock/$FRAMEWORK-inference:$ROW"
      # Not in post_build, which CodeBuild runs even after a failure here.
      - sagedock push "$FRAMEWORK" $CHOICE ${TAG:+--tag "$TAG-$ROW"}
