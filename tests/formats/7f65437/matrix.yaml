version: 1
builds:
  1.28: {release: 1.28.0, python: 3.12, index: https://index.invalid/simple, expect: regressed}
  fixed: {wheel: a.whl, hotfix: true, baseline: 1.28, expect: clean, max_plans: {asr: 8}}
  built: {ref: v1.28.2, patches: [fast], frontend: 1.24.0, profile: lean, graft: true, arch: [80, 90]}
  packed: {source: mine}
groups: {default: [fixed]}
workloads:
  asr: {model: asr.onnx, shape: t=1..9, inputs: [a.npz], patterns: [unique], runs: 5, seed: 1, optimization: all}
  sweep: {builtin: vocoder, optional: true, options: {use_tf32: [0, 1]}}
toolchain: {arch: 90, jobs: 2, cuda_home: cuda, cudnn_home: cudnn, ccache_remote: "file:cache"}
remotes:
  git: [https://git.invalid/a, {url: https://git.invalid/b, trusted: false}]
  commits: {v1.28.2: 33ca9628233dc8f002435e868d4c2e9f82766ca1}
  index: https://index.invalid/simple
  debian: https://mirror.invalid/debian
dependencies: {json: folder}
sources:
  mine:
    archive: &archive {url: ort.tgz, sha256: 32df1f82bd6b07b18372c0f387133214905cbde7a586b3ad83f0ed0075f80273}
    commit: e0b66cad28
    cmake: {A: B}
    packaging_patches: [p]
    fetch_others: false
    dependencies:
      onnx: {archives: [*archive], subdir: usr, only: [usr/*], ort_patches: [o], patches: [p]}
      re2: {folder: re2, prefix: true}
