name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --out ${{ github.workspace }}/wheels
      - name: Try the wheel outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          python3 -m venv venv
          venv/bin/pip install --no-index "$GITHUB_WORKSPACE"/wheels/*.whl
          venv/bin/python -c "import tokometer"
          venv/bin/tokometer demo
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            test "$(venv/bin/tokometer --version)" = "tokometer ${GITHUB_REF_NAME#v}"
          fi
      - name: Pack the same binary as an archive
        run: |
          mkdir dist "tokometer-$TARGET"
          cp wheels/*.whl dist
          cp "$RUNNER_TEMP/venv/bin/tokometer" README.md LICENSE crates/report/web/vendor/uPlot.LICENSE "tokometer-$TARGET"
          tar -czf "dist/tokometer-$TARGET.tar.gz" "tokometer-$TARGET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.whl *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes ./*
