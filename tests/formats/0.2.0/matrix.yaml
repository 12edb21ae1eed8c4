# yaml-language-server: $schema=docs/matrix.schema.json
version: 1

builds:
  1.27:         {release: 1.27.0, expect: clean}
  1.28:         {release: 1.28.0, expect: regressed}
  1.28-hotfix:  {release: 1.28.0, hotfix: true, baseline: 1.28, expect: clean}
  1.29:         {release: 1.29.0, expect: regressed}
  1.29-hotfix:  {release: 1.29.0, hotfix: true, baseline: 1.29, expect: clean}
  1.32:         {release: 1.32.0, expect: clean}
  1.32-fast:    {release: 1.32.0, hotfix: fast, baseline: 1.32, max_plans: {fastconformer: 8}}
  1.32-fastest: {release: 1.32.0, hotfix: fastest, baseline: 1.32, max_plans: {fastconformer: 8}}

  1.27-source:  {ref: v1.27.1, expect: clean}
  1.28-stock:   {ref: v1.28.2, expect: regressed}
  1.28-patched: {ref: v1.28.2, patches: [set-sm-version], baseline: 1.28-stock, expect: clean}
  main:         {ref: main, expect: clean}

  # ORT 1.21.0 has the same code, and has the regression once its pin is moved.
  1.21-stock: &mirror
    {source: debian-1.21.0, frontend: 1.24.0, profile: lean, graft: true, expect: regressed}
  1.21-patched:
    {<<: *mirror, patches: [set-sm-version], baseline: 1.21-stock, expect: clean}
  1.21-fast:
    {<<: *mirror, patches: [fast], baseline: 1.21-stock, expect: clean, max_plans: {fastconformer: 8}}
  1.21-whole:
    {<<: *mirror, patches: [set-sm-version], graft: false, baseline: 1.21-stock, expect: clean}

groups:
  default: [1.27, 1.28, 1.28-hotfix, 1.32, 1.32-fast]    # Needs a package index, and nothing else.
  default-aarch64: [1.29, 1.29-hotfix, 1.32, 1.32-fast]  # Official wheels for Arm start at 1.29.
  repairs: [1.32-fast, 1.32-fastest]                     # The same, and a GPU to show times.
  source: [1.27-source, 1.28-stock, 1.28-patched, main]  # Needs GitHub, and hours.
  mirror: [1.21-stock, 1.21-patched]                     # Needs a package index and a Debian mirror.
  speed: [1.28, 1.32, 1.21-patched, 1.21-fast]           # The same, and a GPU to show times.

workloads:
  fastconformer: {}
  vocoder: {}
  attention: {}
  conformance: {}
  provider-options:
    builtin: fastconformer
    optional: true
    patterns: [unique]
    options:
      cudnn_conv_algo_search: [HEURISTIC, EXHAUSTIVE, DEFAULT]
      cudnn_conv1d_pad_to_nc1d: [0, 1]
      cudnn_conv_use_max_workspace: [0, 1]
      use_tf32: [0, 1]
      fuse_conv_bias: [0, 1]
      arena_extend_strategy: [kNextPowerOfTwo, kSameAsRequested]

toolchain:
  arch: 90

sources:
  debian-1.21.0:
    archive:
      url: debian:pool/main/o/onnxruntime/onnxruntime_1.21.0+dfsg.orig.tar.xz
      sha256: 32df1f82bd6b07b18372c0f387133214905cbde7a586b3ad83f0ed0075f80273
    commit: e0b66cad28
    cmake: {onnxruntime_ENABLE_CPUINFO: "OFF"}
    packaging_patches: [package-without-datasets]
    fetch_others: false
    dependencies:
      abseil_cpp:
        archives:
          - url: debian:pool/main/a/abseil/abseil_20240722.0.orig.tar.gz
            sha256: df6d1f5ef540725f3851201176a60486aab332410788465c9877910bb471c34a
      date:
        archives:
          - url: debian:pool/main/h/howardhinnant-date/howardhinnant-date_3.0.3+ds.orig.tar.xz
            sha256: 8c3a3ec7721f0c81601fa823314063d1a73afc1067a3c8da0afddd5da4f6ddf2
      dlpack:
        archives:
          - url: debian:pool/main/d/dlpack/dlpack_1.0.orig.tar.gz
            sha256: f8cfdcb634ff3cf0e3d9a3426e019e1c6469780a3b0020c9bc4ecc09cf9abcb1
      eigen:
        archives:
          - url: debian:pool/main/e/eigen3/eigen3_3.4.0.orig.tar.bz2
            sha256: b4c198460eba6f28d34894e3a5710998818515104d6e74e5cc331ce31e46e626
        patches: [eigen-nan-min-max]
      flatbuffers:
        archives:
          - url: debian:pool/main/f/flatbuffers/flatbuffers_23.5.26+dfsg.orig.tar.xz
            sha256: 0d309fd2c47bbbebd450e68d1419c336d53d1b8f5ce47e1f1f7f28f452fc6f3b
        ort_patches: [flatbuffers/flatbuffers.patch]
      json:
        archives:
          - url: debian:pool/main/n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
            sha256: 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
      microsoft_gsl:
        archives:
          - url: debian:pool/main/m/ms-gsl/ms-gsl_4.0.0.orig.tar.gz
            sha256: f0e32cb10654fea91ad56bde89170d78cfbf4363ee0b01d8f097de2ba49f6ce9
        ort_patches: [gsl/1064.patch]
      mp11:
        archives:
          - url: debian:pool/main/b/boost1.81/libboost1.81-dev_1.81.0-5+deb12u1_amd64.deb
            sha256: bfe6d942c9fa4d68c8455e712a16fe3911f85d92959a0753cb22e5c13c2067de
        subdir: usr
        only: [usr/include/boost/mp11*]
      onnx:
        archives:
          - url: debian:pool/main/o/onnx/onnx_1.17.0.orig.tar.gz
            sha256: 8d5e983c36037003615e5a02d36b18fc286541bf52de1a78f6cf9f32005a820e
        ort_patches: [onnx/onnx.patch]
      protobuf:
        archives:
          - url: debian:pool/main/p/protobuf/protobuf_3.21.12.orig.tar.gz
            sha256: 930c2c3b5ecc6c9c12615cf5ad93f1cd6e12d0aba862b572e076259970ac3a53
        ort_patches: [protobuf/protobuf_cmake.patch]
      protoc_linux_x64:
        archives:
          - url: debian:pool/main/p/protobuf/protobuf-compiler_3.21.12-3+deb12u1_amd64.deb
            sha256: 698e96f08152490ee576ead6a9116e1239514de66473305473f67ce2b5408e23
          - url: debian:pool/main/p/protobuf/libprotoc32_3.21.12-3+deb12u1_amd64.deb
            sha256: 27770048715fdebe3dab2f6603ca6667ac72ab474989226d2f70153522286adf
          - url: debian:pool/main/p/protobuf/libprotobuf32_3.21.12-3+deb12u1_amd64.deb
            sha256: e9e4e8cf0d2c48e2e3c17308e2093b3856f470b77e0022b7d906fb1b3551f213
        subdir: usr
        only: [usr/bin/*, usr/lib/*]
      protoc_linux_aarch64:
        archives:
          - url: debian:pool/main/p/protobuf/protobuf-compiler_3.21.12-3+deb12u1_arm64.deb
            sha256: e85526fb690bdc01f99d2ae00526b63ad01b8a772e5adb4b359988ed759b1d62
          - url: debian:pool/main/p/protobuf/libprotoc32_3.21.12-3+deb12u1_arm64.deb
            sha256: 0c9c6ce5aaef97ae182dfe4b4d51bd03bb2f89e7958c4039c9388abb3f449d70
          - url: debian:pool/main/p/protobuf/libprotobuf32_3.21.12-3+deb12u1_arm64.deb
            sha256: 1b0ee5895cda518b5ca1b9c38f33c5d303869f861c42a749f94d4c177d867954
        subdir: usr
        only: [usr/bin/*, usr/lib/*]
      re2:
        archives:
          - url: debian:pool/main/r/re2/re2_20240702.orig.tar.gz
            sha256: eb2df807c781601c14a260a507a5bb4509be1ee626024cb45acbd57cb9d4032b
      safeint:
        archives:
          - url: debian:pool/main/s/safeint/libsafeint-dev_3.0.28a+dfsg-4_all.deb
            sha256: f40ba5bfcf33f15f5c9fed9ff4178ea61841b0d5b8d07eb41fcd4bd7cb4a0043
        subdir: usr/include/safeint
      cutlass:
        archives:
          - url: pypi:nvidia-cutlass==3.5.1.0
            sha256: cb90ec9fec86504c1602175fa8a96756e9502884b6aac62a03f814e6b1bb35f1
        subdir: cutlass_library/source
      pybind11:
        archives:
          - url: pypi:pybind11==2.13.6
            sha256: 237c41e29157b962835d356b370ededd57594a26d5894a795960f0047cb5caf5
        subdir: pybind11
        prefix: true
      utf8_range: {}  # Declared by ORT and never used, so an empty folder serves.
