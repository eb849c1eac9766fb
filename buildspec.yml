# Builds, tests and pushes one framework's two images for one device. See docs/aws.md.
version: 0.2

batch:
  fast-fail: false
  build-matrix:
    static:
      ignore-failure: false
      env:
        privileged-mode: true
    dynamic:
      env:
        variables:
          FRAMEWORK: [pytorch, tensorflow, chainer, tabular]
          DEVICE: [cpu, gpu]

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
