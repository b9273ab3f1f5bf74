name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  nox:
    name: ${{ matrix.session }} (${{ matrix.os }}, ${{ matrix.python }})
    runs-on: ${{ matrix.os }}-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu, macos, windows]
        python: ["3.11", "3.13"]
        session: [tests, plugins, wheel]
        include:
          # The manual's examples are for a POSIX shell, and the rest do not depend on the system.
          - { os: ubuntu, python: "3.11", session: docs }
          - { os: ubuntu, python: "3.11", session: lint }
          - { os: ubuntu, python: "3.11", session: frameworks }
          - { os: ubuntu, python: "3.11", session: lowest }
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox uv
      - run: nox -s ${{ matrix.session }}
