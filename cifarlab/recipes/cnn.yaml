# A small network from scratch: 90% on CIFAR-10 for the least work.
model: fast-cnn
model_args: {widths: [32, 96, 128]}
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
tta_margin: 0.7
