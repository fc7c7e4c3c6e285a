# 94% on CIFAR-10, after airbench94. Like it, this trains on every image and keeps the last weights.
recipe: cnn
model_args: {widths: [64, 256, 256]}
epochs: 9
min_batches: 25
batch_size: 2000
lr: 0.24
val_fraction: 0
