# The speed repair on real models. Copy this file into a folder with the models; docs/figures.md says where they are from.
version: 1

builds:
  stock:   {release: 1.32.0}
  fast:    {release: 1.32.0, hotfix: fast, baseline: stock}
  fastest: {release: 1.32.0, hotfix: fastest, baseline: stock}

workloads:
  fastconformer: &usual
    {optimization: all, patterns: [unique], runs: 10, options: {cudnn_conv_algo_search: EXHAUSTIVE}}
  piper:
    <<: *usual
    runs: 5  # Stock takes 2 s for each.
    model: en_US-ljspeech-medium.onnx
    shape: phonemes=60..199 input=1..120 input_lengths=phonemes scales=0,1,0
  detector:
    <<: *usual
    model: ch_PP-OCRv4_det_infer.onnx
    shape: x=[1,3,side,side] side=640..992:32
  recogniser:
    <<: *usual
    model: ch_PP-OCRv4_rec_infer.onnx
    shape: x=[6,3,48,width] width=320..1432:8
  resnet:
    <<: *usual
    model: resnet50.onnx
    shape: batch=1..16 side=224

  # `detector` and `resnet` have fewer than the 50 shapes of the pattern `recurring`.
  detector-pages:
    <<: *usual
    optional: true
    model: ch_PP-OCRv4_det_infer.onnx
    shape: x=[1,3,h,w] h=any:640..992:32 w=any:640..992:32
  resnet-images: &images
    <<: *usual
    optional: true
    model: resnet50.onnx
    shape: batch=any:1..16 side=any:160..288:32
  resnet-fp16:
    <<: *images
    model: resnet50-fp16.onnx
