name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2  # for Postgres, Node and Harbor's Python
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: smollm2-weights
      - uses: actions/cache@v4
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
