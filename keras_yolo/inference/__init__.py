"""Running a stored model on images and video. A `.tflite` file needs no TensorFlow."""
