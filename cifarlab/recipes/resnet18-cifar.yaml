# The baseline of DeVries and Taylor (2017), who train it as a wide ResNet, but pad with zeros.
recipe: wrn-28-10
model: resnet18-cifar
crop_fill: zeros
