# Fine-tune ViT-B/32 from ImageNet-21k.
model: vit_base_patch32_224.augreg_in21k
head_first: 1000
epochs: 1
min_batches: 25
batch_size: 32
lr: 1.2e-4
layer_decay: 0.75
weight_decay: 0.05
warmup: 0.1
grad_clip: 1.0
label_smoothing: 0.05
