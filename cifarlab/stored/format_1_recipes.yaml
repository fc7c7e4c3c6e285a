# The schema's defaults and the recipes of version 0.2.0, which its stored searches go on with. Never edit them.
? ''
: model: simple-cnn
  model_args: {}
  pretrained: true
  init_from: null
  image_size: null
  normalize: auto
  freeze: 0
  head_first: 0
  epochs: 10
  min_batches: 0
  steps: null
  budget: null
  batch_size: 128
  accumulate: 1
  patience: null
  evaluate_every: null
  optimizer: adamw
  optimizer_args: {}
  lr: 0.003
  weight_decay: 0.01
  momentum: 0.9
  layer_decay: 1.0
  grad_clip: null
  schedule: cosine
  schedule_args: {}
  warmup: 0.05
  ema: 0.0
  loss: cross-entropy
  loss_args: {}
  label_smoothing: 0.0
  flip: null
  crop: 0
  crop_fill: reflect
  cutout: 0
  jitter: 0.0
  mixup: 0.0
  cutmix: 0.0
  augment: null
  start_scale: 1.0
  patch_drop: 0.0
  tta: false
  seed: 0
  val_fraction: 0.1
  limit: null
  precision: auto
  compile: false
  changes: []
cnn:
  model: fast-cnn
  model_args:
    widths: [32, 96, 128]
  epochs: 5
  min_batches: 50
  batch_size: 500
  optimizer: muon
  lr: 0.14
  momentum: 0.6
  weight_decay: 0.0
  schedule: linear
  warmup: 0
  label_smoothing: 0.2
  crop: 2
  tta: true
cnn-94:
  model: fast-cnn
  model_args:
    widths: [48, 160, 256]
    depth: [2, 3]
  epochs: 11
  min_batches: 50
  batch_size: 1000
  optimizer: muon
  lr: 0.18
  momentum: 0.6
  weight_decay: 0.0
  schedule: linear
  warmup: 0
  label_smoothing: 0.2
  crop: 2
  tta: true
  val_fraction: 0
cnn-94-gpu:
  model: fast-cnn
  model_args:
    widths: [64, 256, 256]
  epochs: 9
  min_batches: 25
  batch_size: 2000
  optimizer: muon
  lr: 0.24
  momentum: 0.6
  weight_decay: 0.0
  schedule: linear
  warmup: 0
  label_smoothing: 0.2
  crop: 2
  tta: true
  val_fraction: 0
cnn-96:
  model: fast-cnn
  model_args:
    widths: [128, 384, 512]
    depth: 3
  epochs: 50
  min_batches: 25
  batch_size: 1000
  optimizer: muon
  lr: 0.12
  momentum: 0.6
  weight_decay: 0.0
  schedule: linear
  warmup: 0
  label_smoothing: 0.2
  crop: 4
  tta: true
  val_fraction: 0
  cutout: 12
finetune: {model: resnet18.a1_in1k, head_first: 1000, epochs: 5, min_batches: 20,
  batch_size: 64, lr: 0.001, weight_decay: 0.05, warmup: 0.1, crop: 2, label_smoothing: 0.05}
probe: {model: vit_base_patch32_224.augreg_in21k, freeze: backbone, epochs: 20, min_batches: 30,
  batch_size: 256, lr: 0.003, flip: false}
simple-cnn: {model: simple-cnn, epochs: 20, min_batches: 20, batch_size: 256, lr: 0.01,
  schedule: one-cycle, crop: 4, crop_fill: zeros}
vit: {model: vit_base_patch32_224.augreg_in21k, head_first: 1000, epochs: 1, min_batches: 25,
  batch_size: 32, lr: 0.00012, layer_decay: 0.75, weight_decay: 0.05, warmup: 0.1,
  grad_clip: 1.0, label_smoothing: 0.05}
vit-classic: {model: vit-classic, image_size: 224, normalize: none, epochs: 10, batch_size: 64,
  optimizer: AdamW, lr: 2.0e-05, weight_decay: 0.01, schedule: constant, warmup: 0,
  flip: false, precision: float32}
vit-tiny: {model: vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, head_first: 1000,
  epochs: 2, min_batches: 25, batch_size: 64, lr: 0.0003, layer_decay: 0.85, weight_decay: 0.05,
  warmup: 0.1, grad_clip: 1.0, label_smoothing: 0.05}
