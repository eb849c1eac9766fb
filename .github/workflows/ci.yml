name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"  # every test, weekly

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the images' labels name the last commit that touched them
      - name: Make room for the images
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc /opt/hostedtoolcache
      # Root, since the tests of a full disk mount a tmpfs.
      - run: sudo git config --system --add safe.directory "$PWD" && sudo .ci/run "$TARGET"
        env:
          TARGET: ${{ github.event_name == 'schedule' && 'test-all' || 'test' }}
