name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # .ci/run wants Debian's packages, and root with the right to make network namespaces.
    container:
      image: golang:1.26-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a release takes its version from the tags
          persist-credentials: false
      - name: Trust the checkout, which another account owns
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          generate-run-shell: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/go-build
            ~/.cache/souk-ci
            /go/pkg/mod
          key: ci-${{ hashFiles('**/go.sum', '.ci/run') }}
          restore-keys: ci-
      - run: .ci/run
        env:
          SOUK_VECTORS: none # other projects' test vectors are not in the repository
