# 94% on CIFAR-10. It is narrow where maps are large, and deep where a CPU convolves them cheaply.
# Like airbench, it trains on every image and keeps the last weights.
recipe: cnn
model_args: {widths: [48, 160, 256], depth: [2, 3]}
epochs: 11
batch_size: 1000
lr: 0.18
val_fraction: 0
