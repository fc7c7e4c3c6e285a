# About 94% on CIFAR-10 in few, large steps, which suit a GPU. The network is that of airbench94.
recipe: cnn
model_args: {widths: [64, 256, 256]}
epochs: 9
min_batches: 25
batch_size: 2000
lr: 0.24
val_fraction: 0
