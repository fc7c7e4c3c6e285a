# Where the recipe auto starts from. cifarlab/auto/planning.py chooses the rest, and may replace any of these.
model: vit_small_patch16_224.augreg_in21k_ft_in1k
budget: 300
epochs: null
batch_size: 32
lr: 2.0e-4
layer_decay: 0.85
weight_decay: 0.05
warmup: 0.1
grad_clip: 1.0
