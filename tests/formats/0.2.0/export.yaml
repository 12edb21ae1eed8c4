# Written by `ortpatch matrix --export`.
# 8bf688f8b6b37733 is the hash of the rest, by which a later export knows an edit.
version: 1
builds:
  '1.28':
    wheel: builds/774d4c30/onnxruntime_gpu-1.28.0-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    expect: regressed
  1.28-fastest:
    wheel: builds/9fac728d/onnxruntime_gpu-1.28.0+ortpatch.974e7bfb6c-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    baseline: '1.28'
    expect: clean
    max_plans:
      fastconformer: 8
workloads:
  fastconformer:
    patterns:
    - fixed
    - unique
    runs: 2
  attention:
    patterns:
    - unique
    runs: 2
  app:
    recording: models/app
