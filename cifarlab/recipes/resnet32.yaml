# He et al. (2016), section 4.2.
recipe: resnet20
model: resnet32
