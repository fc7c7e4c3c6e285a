# Fine-tune a convolutional timm backbone.
model: resnet18.a1_in1k
head_first: 1000
epochs: 5
min_batches: 20
batch_size: 64
lr: 1.0e-3
weight_decay: 0.05
warmup: 0.1
crop: 2
label_smoothing: 0.05
