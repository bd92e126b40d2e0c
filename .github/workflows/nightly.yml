name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  slow:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      fail-fast: false
      matrix:
        target: [demo, train, resnet, synth, formal, fpga, fuzz, fuzz-onnx, faults, schedules, calibrate, conformance, minilm, torch-models, quantised-models, bench, workflows]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}
      - if: failure() && matrix.target == 'fuzz'
        uses: actions/upload-artifact@v4
        with:
          name: shrunk-failure
          path: tests/regressions/_last_failure.*
      - if: always() && matrix.target == 'fpga'
        uses: actions/upload-artifact@v4
        with:
          name: fpga-report
          path: |
            build/fpga/report.json
            build/fpga/hw.json
            build/fpga/*.log
