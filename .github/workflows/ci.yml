name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3  # for Postgres, Node, the linters and other Pythons
      - uses: actions/cache@v6
        with:
          path: ~/.cache/huggingface
          key: smollm2-weights
      - uses: actions/cache@v6
        with:
          path: ~/.cache/pip/wheels
          key: wheels-${{ hashFiles('constraints.txt', 'scripts/llama.cmake') }}
      - name: Install bubblewrap, and allow it user namespaces
        run: |
          sudo apt-get update -qq && sudo apt-get install -qq -y bubblewrap fonts-wqy-microhei
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
        env:
          CMAKE_ARGS: -DGGML_NATIVE=OFF  # the cached wheel must run on any runner's processor

  macos:
    runs-on: macos-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: scripts/test
