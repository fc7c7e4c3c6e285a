# Train a linear head on a frozen ViT-B/32, whose features are computed once.
model: vit_base_patch32_224.augreg_in21k
freeze: backbone
epochs: 20
min_batches: 30
batch_size: 256
lr: 3.0e-3
flip: false
