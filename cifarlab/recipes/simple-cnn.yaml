# Three convolutions and two linear layers: the network that Vega's tutorial searches.
model: simple-cnn
epochs: 20
min_batches: 20
batch_size: 256
lr: 0.01
schedule: one-cycle
crop: 4
crop_fill: zeros
