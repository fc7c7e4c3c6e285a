# Real 8x8 handwriting that comes with scikit-learn: no network, a few seconds.
dataset: digits
cost: CrossEntropy
layers:
  - {size: 64, activation: Identity}
  - {size: 128, activation: Relu}
  - {size: 10, activation: Softmax}
epochs: 20
batch_size: 16
learning_rate: 0.02
momentum: 0.9
evaluate_every: 2000
