# The classic course script: torchvision's ViT-B/32 with a linear layer after its 1,000 outputs.
model: vit-classic
image_size: 224
normalize: none
epochs: 10
batch_size: 64
optimizer: AdamW
lr: 2.0e-5
weight_decay: 0.01
schedule: constant
warmup: 0
flip: false
balance: false
precision: float32
