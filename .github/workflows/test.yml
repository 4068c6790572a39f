name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal
      - name: Allow enough descriptors, and run the suite
        shell: bash
        run: |
          if [ "$RUNNER_OS" = macOS ]; then ulimit -n 4096; fi
          cargo +stable test --locked --workspace --all-features --no-fail-fast
      - name: Show how punctual this host is
        run: cargo +stable run --locked --release -p tour

  other-linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - check: i686
            packages: gcc-i686-linux-gnu libc6-dev-i386-cross libc6-i386 lib32gcc-s1
          - check: musl
            packages: musl-tools g++
          - check: aarch64
            packages: gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal
      - name: Install what the check needs, since it does not run as root
        run: sudo apt-get update && sudo apt-get install -y ${{ matrix.packages }}
      - run: bash .ci/platforms ${{ matrix.check }}

  oldest-rust:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.88 --profile minimal
      - run: cargo +1.88 check --locked --workspace --all-features
