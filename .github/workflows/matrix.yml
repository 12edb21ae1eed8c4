name: matrix

on:
  workflow_dispatch:
    inputs:
      group:
        description: A group or a build of matrix.yaml
        default: default
      runner:
        description: The runner's label. A full compile outlasts the six hours of a hosted one.
        default: ubuntu-latest

permissions:
  contents: read

jobs:
  list:
    runs-on: ${{ inputs.runner }}  # The group may depend on its platform.
    outputs:
      matrix: ${{ steps.list.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install .
      - id: list
        env:
          GROUP: ${{ inputs.group }}
        run: |
          ortpatch matrix --list --json -- "$GROUP" > list.json
          echo "matrix=$(tr -d '\n' < list.json)" >> "$GITHUB_OUTPUT"

  # A job also runs its build's baseline, since only the same run can vouch for it.
  build:
    needs: list
    name: ${{ matrix.build }}
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 1440
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.list.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - if: matrix.compiles
        run: command -v ccache || { sudo apt-get update && sudo apt-get install -y ccache; }
      - run: pip install .
      - env:
          BUILD: ${{ matrix.build }}
          CCACHE_REMOTE_STORAGE: ${{ secrets.CCACHE_REMOTE_STORAGE }}
        run: ortpatch matrix --out results -- "$BUILD"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ strategy.job-index }}
          path: results

  # It is not merged, since builds of one name on two platforms are not the same build.
  arm:
    runs-on: ubuntu-24.04-arm
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install .
      - run: ortpatch matrix --out results
      - if: ${{ !cancelled() }}
        run: ortpatch report results --out report --markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: report-aarch64, path: report}

  merge:
    needs: build
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install .
      - uses: actions/download-artifact@v4
        with: {pattern: results-*, path: parts}
      - run: ortpatch report parts --out merged --markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: report, path: merged}
