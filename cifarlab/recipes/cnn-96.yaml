# 96% on CIFAR-10, after airbench96: wider, deeper and longer. It wants a GPU.
recipe: cnn-94-gpu
model_args: {widths: [128, 384, 512], depth: 3}
epochs: 50
batch_size: 1000
lr: 0.12
crop: 4
cutout: 12
