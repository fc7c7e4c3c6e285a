# He et al. (2016), section 4.2. The first 400 steps are taken at a rate of 0.01.
recipe: resnet20
model: resnet110
warmup: 0.00625
