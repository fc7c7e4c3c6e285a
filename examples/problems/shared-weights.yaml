# A number's remainder mod 7, from its bits. The two middle matrices are one and the same.
dataset: Modulo
cost: CrossEntropy
layers:
  - {size: 32, activation: Identity}
  - {size: 96, activation: Relu}
  - {size: 96, activation: Relu}
  - {size: 96, activation: Relu}
  - {size: 7, activation: Softmax}
weight_tying:
  - ["1,:,:", "2,:,:"]
epochs: 6
batch_size: 16
learning_rate: 0.02
momentum: 0.9
weight_scale: 0.15
evaluate_every: 12000
