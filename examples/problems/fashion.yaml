# Fashion-MNIST, which is downloaded once. --data names a local copy instead.
dataset: fashion-mnist
cost: CrossEntropy
layers:
  - {size: 784, activation: Identity}
  - {size: 256, activation: Relu}
  - {size: 128, activation: Relu}
  - {size: 10, activation: Softmax}
epochs: 8
batch_size: 64
learning_rate: 0.02
momentum: 0.9
weight_scale: 0.05
weight_decay: 1.0e-5
evaluate_every: 20000
