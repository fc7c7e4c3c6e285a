# VGG's own paper has no CIFAR recipe. This is that of Liu et al. (2017), Network Slimming.
recipe: resnet20
model: vgg16-cifar
epochs: 160
steps: null
batch_size: 64
optimizer_args: {nesterov: true}
