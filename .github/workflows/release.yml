name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, image: manylinux_2_28_x86_64 }
          - { runner: ubuntu-24.04-arm, image: manylinux_2_28_aarch64 }
          - { runner: macos-15 }
          - { runner: windows-2025 }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build on an old Linux, so that the wheels suit newer ones too
        if: matrix.image
        env:
          IMAGE: quay.io/pypa/${{ matrix.image }}
        run: docker run --rm -v "$PWD:/project" -w /project "$IMAGE" python3.12 .ci/dist.py
      - name: Build
        if: ${{ !matrix.image }}
        run: python .ci/dist.py
      - name: Answer from the wheels alone, with our kernels
        run: |
          pip install --only-binary :all: dist/*.whl
          cd "$RUNNER_TEMP"
          vlmcli doctor --test -m smolvlm-256m --json | tee doctor.json
          jq -e '.test.passed and (.test.kernels // "engine") != "engine"' doctor.json
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/*.whl

  publish:
    if: github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/*.whl --repo "$GITHUB_REPOSITORY" --generate-notes
