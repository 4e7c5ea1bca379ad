"""Track objects, and count those that cross the vertical center line of a video.

python count_crossings.py WEIGHTS VIDEO_OR_URL [CLASS...]
"""

import sys
from collections import Counter

import supervision as sv
from trackers import ByteTrackTracker

import keras_yolo

weights, source, *class_names = sys.argv[1:]
# ByteTrack starts tracks from confident boxes, and continues them through weak ones.
detector = keras_yolo.Detector(weights, score=0.1, classes=class_names or None)
tracker = ByteTrackTracker(track_activation_threshold=0.4, high_conf_det_threshold=0.3)
line, counts = None, Counter()

for frame in detector.stream_video(source):
    height, width = frame.image.shape[:2]
    line = line or sv.LineZone(
        sv.Point(width / 2, 0), sv.Point(width / 2, height), triggering_anchors=[sv.Position.CENTER]
    )
    detections = frame.detections
    tracks = tracker.update(
        sv.Detections(detections.boxes, confidence=detections.scores, class_id=detections.classes),
        timestamp=frame.time,  # A live source skips frames.
    )
    tracks = tracks[tracks.tracker_id >= 0]
    for direction, has_crossed in zip(("right", "left"), line.trigger(tracks), strict=True):
        for class_index in tracks[has_crossed].class_id:
            name = detector.class_names[class_index]
            counts[name, direction] += 1
            print(
                f"{frame.time:.1f} s: {name} to the {direction}, {counts[name, direction]} so far"
            )
