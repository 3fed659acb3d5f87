# ReLU convolutions over each image, followed by dense layers over the whole observation.
kind: cnn
convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]  # channels, kernel, stride
padding: valid      # or same, as in TensorFlow: a side of n becomes ceil(n / stride)
hidden: [512]
channel_axis: auto  # or first, or last, of an image's last three axes
