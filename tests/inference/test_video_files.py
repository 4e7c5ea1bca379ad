import json
import os
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from builders import write_file
from video_builders import BOX, draw_frame, list_times, read_request, serve, write_video

from keras_yolo import UserError
from keras_yolo.inference.video_writer import VideoWriter

FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mp4", "mpeg4"),
    ("a.mkv", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mjpeg"),
    ("a.ts", "libx264"),
    ("a.flv", "libx264"),
    ("a.wmv", "wmv2"),
    ("a.mpg", "mpeg2video"),
]


def read_records(path="predictions/a.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_output_times(path="predictions/a.mp4"):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


@pytest.mark.parametrize(("name", "codec"), [*FORMATS, ("a.h264", "libx264")])
def test_every_frame_has_its_index_time_and_detections(detector, name, codec):
    frames = list(detector.stream_video(write_video(Path(name), list_times(24), codec)))
    assert [frame.index for frame in frames] == list(range(24))
    assert [frame.time for frame in frames] == pytest.approx(list_times(24), abs=1e-3)
    assert frames[-1].detections.boxes[0] == pytest.approx(BOX, abs=2)
    assert frames[-1].image.shape == (64, 128, 3)


@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_damaged_frames_are_skipped_and_reported(cli, name, codec):
    data = bytearray(Path(write_video(name, list_times(80), codec)).read_bytes())
    offset = len(data) // 2
    data[offset : offset + 8192] = bytes(8192)
    write_file(name, bytes(data))
    status, _, errors = cli("predict", name)
    assert status == 2 and f"{name}: damaged video (skipped" in errors
    records = read_records()
    assert 50 <= len(records) < 80
    assert (records[-1]["frame"], records[-1]["time"]) == (79, pytest.approx(79 / 25, abs=1e-3))
    assert read_output_times() == pytest.approx([record["time"] for record in records], abs=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_file_yields_its_frames_and_then_raises(detector, name):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    write_video(name, list_times(80), **options)
    os.truncate(name, os.path.getsize(name) // 2)
    frames = []
    with pytest.raises(UserError, match="damaged video"):
        frames.extend(detector.stream_video(name))
    assert 30 <= len(frames) <= 40


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.wmv", "wmv2")]
)
def test_variable_frame_rate_keeps_its_timestamps(cli, name, codec):
    times = [0, 0.013, 0.05, 0.1, 0.96, 1.0, 4.5, 4.51, 4.52, 7.1]
    assert cli("predict", write_video(name, times, codec))[0] == 0
    assert [(r["frame"], r["time"]) for r in read_records()] == list(enumerate(times))
    assert read_output_times() == pytest.approx(times)


@pytest.mark.parametrize("rate", ["66.667", "239.877", "30000/1001", "1/10"])
def test_any_frame_rate_gives_h264_with_the_same_duration(cli, rate):
    rate = Fraction(rate)
    assert cli("predict", write_video("a.mov", list_times(10, rate), rate=rate))[0] == 0
    assert read_output_times() == pytest.approx(list_times(10, rate), abs=1e-4)
    with av.open("predictions/a.mp4") as container:
        decoder = container.streams.video[0].cctx
        assert (decoder.name, decoder.pix_fmt) == ("h264", "yuv420p")
        assert container.duration / 1e6 == pytest.approx(10 / rate, abs=2e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.ts"])
def test_longer_audio_track_and_pauses_are_not_damage(detector, name):
    times = [0, 0.04, 0.08, 1, 1.04, 2]
    with av.open(write_video("video.mkv", times)) as source, av.open(name, "w") as container:
        video = container.add_stream_from_template(source.streams.video[0])
        audio = container.add_stream("aac", 16_000, layout="mono")
        noise = np.random.default_rng(0).uniform(-1, 1, (1, 80_000)).astype(np.float32)
        samples = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
        samples.sample_rate, samples.pts = 16_000, 0
        container.mux(audio.encode(samples) + audio.encode())
        for packet in source.demux():
            if packet.size:
                packet.stream = video
                container.mux(packet)
    assert [frame.time for frame in detector.stream_video(name)] == pytest.approx(times, abs=2e-3)


def test_source_without_a_frame_rate_gets_increasing_times(cli):
    write_file("a.mjpeg", cv2.imencode(".jpg", draw_frame(0))[1].tobytes() * 5)
    assert cli("predict", "a.mjpeg")[0] == 0
    assert read_output_times() == pytest.approx(list_times(5))


def test_concatenated_recordings_get_increasing_times(detector):
    write_file("b.mpg", Path(write_video("a.mpg", list_times(10), "mpeg2video")).read_bytes() * 2)
    times = [frame.time for frame in detector.stream_video("b.mpg")]
    assert times == pytest.approx(list_times(20))


def test_odd_size_keeps_its_last_row_and_column(cli):
    assert cli("predict", write_video("a.mkv", list_times(2), "ffv1", (129, 65)))[0] == 0
    _, bgr = cv2.VideoCapture("predictions/a.mp4").read()
    assert bgr.shape == (66, 130, 3)
    actual, expected = bgr[:65, :129].mean(2), draw_frame(0, (129, 65)).mean(2)
    assert np.corrcoef(actual[-1], expected[-1])[0, 1] > 0.5
    assert np.corrcoef(actual[:, -1], expected[:, -1])[0, 1] > 0.5


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_rotation_is_applied(detector, cli, degrees, is_mirrored):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)
        stream.cctx.sample_aspect_ratio = Fraction(4, 3)

    write_video("a.mp4", list_times(2), configure=configure)
    expected = np.rot90(draw_frame(0), degrees // 90)[:, :: -1 if is_mirrored else 1]
    frame = next(detector.stream_video("a.mp4"))
    assert np.array_equal(frame.image[..., 0] > 180, expected[..., 0] > 180)
    cli("predict", "a.mp4")
    with av.open("predictions/a.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.cctx.height, stream.cctx.width) == expected.shape[:2]
        assert stream.sample_aspect_ratio == Fraction(4, 3) ** (-1 if degrees % 180 else 1)


def test_colors_survive_a_bt709_source(detector, cli):
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("libx264", 25)
        stream.cctx.width, stream.cctx.height, stream.cctx.colorspace = 64, 64, 1
        # BT.709's limited-range code values for RGB (0, 191, 0), the green of 75% color bars.
        planes = np.repeat(np.array([133, 63, 52], np.uint8), [4096, 1024, 1024]).reshape(96, 64)
        container.mux(
            stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode()
        )
    cli("predict", "a.mp4")
    for path in ("a.mp4", "predictions/a.mp4"):
        assert next(detector.stream_video(path)).image[9, 9] == pytest.approx((0, 191, 0), abs=4)


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{host}/other.ts\n#EXT-X-ENDLIST\n",
    ],
    ids=["concat", "hls-file", "hls-url"],
)
def test_playlist_opens_no_other_file_or_url(detector, name, playlist):
    write_video("other.ts", list_times(5))
    requests = []
    with serve(lambda reader, _: requests.append(read_request(reader))) as host:
        write_file(name, playlist.format(host=host))
        with pytest.raises(UserError, match="not a video"):
            list(detector.stream_video(name))
    assert not requests


@pytest.mark.skipif(os.name == "nt", reason="Windows has no colons in file names")
def test_file_names_are_not_protocols_or_patterns(cli):
    os.rename(write_video("a.mp4", list_times(2)), "concat:%d 猫.mp4")
    assert cli("predict", "concat:%d 猫.mp4", "--out", "file:out")[0] == 0
    assert sorted(os.listdir("file:out")) == ["concat:%d 猫.jsonl", "concat:%d 猫.mp4"]
    assert os.path.getsize("file:out/concat:%d 猫.mp4")


@pytest.mark.parametrize("content", [b"", b"text"])
def test_unreadable_video_writes_nothing_and_stops_nothing(cli, content):
    status, _, errors = cli("predict", write_file("bad.mp4", content), write_video("a.mp4", [0]))
    assert status == 2 and "bad.mp4: not a video" in errors
    assert sorted(os.listdir("predictions")) == ["a.jsonl", "a.mp4"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_names_the_output_file():
    with (
        pytest.raises(UserError, match="/dev/full: cannot write the video .No space"),
        VideoWriter(Path("/dev/full"), 25, Fraction(1)) as writer,
    ):
        for index in range(50):
            writer.write(draw_frame(index), index / 25, 1 / 25)


def test_missing_file_is_named(detector):
    with pytest.raises(UserError, match="absent.mp4: No such file"):
        next(detector.stream_video(Path("absent.mp4")))
