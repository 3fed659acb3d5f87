# Batch-normalised residual blocks that shrink one image sixteen-fold, as EfficientZero has them.
kind: resnet
channels: 64
head_channels: 16  # of the 1x1 convolution that begins a head
hidden: [32]       # a head's dense layers
