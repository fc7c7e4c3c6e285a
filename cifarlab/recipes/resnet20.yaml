# He et al. (2016), section 4.2. It trains on every image and keeps the last weights.
model: resnet20
epochs: null
steps: 64000
batch_size: 128
optimizer: SGD  # torch's own, which also decays norms and biases
lr: 0.1
momentum: 0.9
weight_decay: 1.0e-4
schedule: step
schedule_args: {milestones: [0.5, 0.75], gamma: 0.1}
warmup: 0
crop: 4
crop_fill: zeros
balance: false
val_fraction: 0
