# Fine-tune a ViT that is small enough to go through all of CIFAR-10 on a laptop.
model: vit_tiny_patch16_224.augreg_in21k_ft_in1k
image_size: 128
head_first: 1000
epochs: 2
min_batches: 25
batch_size: 64
lr: 3.0e-4
layer_decay: 0.85
weight_decay: 0.05
warmup: 0.1
grad_clip: 1.0
label_smoothing: 0.05
