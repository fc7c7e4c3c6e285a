# Zagoruyko and Komodakis (2016), without dropout. The rate falls after 60, 120 and 160 epochs.
model: wrn-28-10
epochs: 200
batch_size: 128
optimizer: SGD  # torch's own, which also decays norms and biases
optimizer_args: {nesterov: true}
lr: 0.1
momentum: 0.9
weight_decay: 5.0e-4
schedule: step
schedule_args: {milestones: [0.3, 0.6, 0.8], gamma: 0.2}
warmup: 0
crop: 4
crop_fill: reflect
balance: false
val_fraction: 0
