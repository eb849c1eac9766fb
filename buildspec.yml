# Builds, tests and pushes one framework's two images for one device.
# See docs/reference/building.md. `make generate` writes the list of builds.
version: 0.2

batch:
  fast-fail: false
  build-list:
    - identifier: pytorch_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: cpu}}
    - identifier: tensorflow_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tensorflow, DEVICE: cpu}}
    - identifier: chainer_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: chainer, DEVICE: cpu}}
    - identifier: tabular_cpu
      env: {privileged-mode: true, variables: {FRAMEWORK: tabular, DEVICE: cpu}}
    - identifier: pytorch_gpu
      env: {privileged-mode: true, variables: {FRAMEWORK: pytorch, DEVICE: gpu}}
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
      - sagedock build "$FRAMEWORK" --device "$DEVICE" --base-image "$BASE_IMAGE"
      - sagedock check --image "sagedock/$FRAMEWORK-training:$DEVICE"
      - sagedock check --image "sagedock/$FRAMEWORK-inference:$DEVICE"
      # Not in post_build, which CodeBuild runs even after a failure here.
      - sagedock push "$FRAMEWORK" --device "$DEVICE" ${TAG:+--tag "$TAG-$DEVICE"}
