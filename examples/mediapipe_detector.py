"""Run an exported file in MediaPipe: python mediapipe_detector.py model.tflite photo.jpg..."""

import json
import sys

import mediapipe as mp
from mediapipe.tasks.python import BaseOptions, vision

model, *image_paths = sys.argv[1:]
options = vision.ObjectDetectorOptions(BaseOptions(model_asset_path=model))
with vision.ObjectDetector.create_from_options(options) as detector:
    for image_path in image_paths:
        records = []
        for detection in detector.detect(mp.Image.create_from_file(image_path)).detections:
            best, box = detection.categories[0], detection.bounding_box
            corners = [
                box.origin_x,
                box.origin_y,
                box.origin_x + box.width,
                box.origin_y + box.height,
            ]
            records.append({"class": best.category_name, "score": best.score, "box": corners})
        print(json.dumps(records))
