name: rankings

# A new cuDNN can change what the speed repair is offered, without any change here.
on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  rankings:
    name: cuDNN ${{ matrix.cudnn }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        cudnn: ["9.10", "9.19", newest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install nox
      - env:
          CUDNN: ${{ matrix.cudnn }}
        run: nox -s rankings -- --cudnn "$CUDNN"
