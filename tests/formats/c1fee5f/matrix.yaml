version: 1
builds:
  stock: {release: 1.32.0, expect: clean}
  fastest: {release: 1.32.0, hotfix: fastest, baseline: stock, max_plans: {app: 2}}
  file: {wheel: a.whl, python: 3.12, hotfix: fast}
  built: {ref: main, frontend: 1.24.0, index: https://index.invalid/simple}
groups: {default: [fastest]}
workloads:
  app: {recording: my-app, runs: 2, deterministic: true}
  conformance: {runs: 5, seed: 1, options: {use_tf32: 0}}
  asr: {model: asr.onnx, builtin: vocoder, optional: true}
dependencies:
  eigen: {archive: eigen.zip}
  cudnn_frontend: {folder: frontend, only: include/*}
