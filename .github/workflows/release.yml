# Builds the command and the wheel for each system, and tries both there. For a tag, it drafts a release that has them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: pip install maturin==1.17.3 cargo-zigbuild==0.24.1 ziglang==0.17.1
      - run: python scripts/package.py ${{ matrix.target }}
      - run: python tests/client/test_system.py
        env:
          LAMINAR_BINARY: ${{ github.workspace }}/target/${{ matrix.target }}/release/laminar
      - run: pip install dist/*.whl && laminar run tests/fixtures/llama Hello -n 4 < /dev/null
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist/*

  container:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag laminar .
      - run: docker run --detach --publish 8080:8080 --env LAMINAR_API_KEY=trial laminar
      - run: curl --fail --retry 30 --retry-all-errors --retry-delay 4 --oauth2-bearer trial localhost:8080/v1/models

  draft:
    if: github.ref_type == 'tag'
    needs: [package, container]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" dist/*
        env:
          GH_TOKEN: ${{ github.token }}
