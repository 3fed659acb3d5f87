# ReLU convolutions over each image, and then dense layers over all of the observation.
kind: cnn
convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]  # channels, kernel, stride
hidden: [512]
