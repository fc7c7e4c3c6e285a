# The sum and the product of ten numbers. The data is generated, so this needs no network.
dataset: Regression
cost: SquaredError
layers:
  - {size: 10, activation: Identity}
  - {size: 32, activation: Relu}
  - {size: 2, activation: Identity}
epochs: 10
batch_size: 20
learning_rate: 0.05
momentum: 0.9
weight_scale: 0.2
evaluate_every: 4000
