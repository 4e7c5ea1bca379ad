import os
import threading
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest
from video_builders import (
    BOX,
    build_rtsp_responder,
    draw_frame,
    list_times,
    read_request,
    serve,
    write_video,
)

from keras_yolo import UserError


def build_mjpeg_responder(frame_count, before_frame=lambda index: None):
    def respond(reader, writer):
        read_request(reader)
        writer.write(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
        )
        for index in range(frame_count):
            before_frame(index)
            jpeg = cv2.imencode(".jpg", draw_frame(index))[1].tobytes()
            header = f"--b\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            writer.write(header.encode() + jpeg + b"\r\n")

    return respond


def build_file_responder(data, sent_fraction=1.0):
    def respond(reader, writer):
        read_request(reader)
        writer.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(data)}\r\n\r\n".encode())
        writer.write(data[: int(len(data) * sent_fraction)])

    return respond


LIVE_SOURCES = [("rtsp", build_rtsp_responder), ("http", build_mjpeg_responder)]


def wait_for_reader_thread(threads_before):
    for thread in set(threading.enumerate()) - threads_before:
        if "_read" in thread.name:
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize(("scheme", "build_responder"), LIVE_SOURCES)
def test_live_source_drops_stale_frames_and_reports_a_lost_connection(
    detector, scheme, build_responder
):
    has_first_frame, threads_before = threading.Event(), set(threading.enumerate())
    respond = build_responder(100, lambda index: index == 60 and has_first_frame.wait(10))
    with serve(respond) as host:
        frames = detector.stream_video(f"{scheme}://{host}/camera")
        first = next(frames)
        has_first_frame.set()
        wait_for_reader_thread(threads_before)  # The consumer is slower than the camera.
        second = next(frames)
        with pytest.raises(UserError, match=f"{scheme}://{host}/camera: lost the connection"):
            next(frames)
    assert first.index < 60 and second.index == 99 and second.time > first.time
    assert second.detections.boxes[0] == pytest.approx(BOX, abs=2)
    if scheme == "rtsp":
        assert second.time == pytest.approx(99 / 25)


@pytest.mark.parametrize(("scheme", "build_responder"), LIVE_SOURCES)
def test_stalled_source_times_out(detector, scheme, build_responder):
    is_finished = threading.Event()
    with serve(build_responder(61, lambda index: index == 60 and is_finished.wait(20))) as host:
        with pytest.raises(UserError, match="no data for 0.5 s"):
            list(detector.stream_video(f"{scheme}://{host}/camera", timeout=0.5))
        is_finished.set()


def test_leaving_the_loop_stops_the_reader(detector):
    threads_before = set(threading.enumerate())
    with serve(build_mjpeg_responder(10**9)) as host:
        for _ in detector.stream_video(f"http://{host}/camera"):
            break
        wait_for_reader_thread(threads_before)


def test_file_over_http_gives_every_frame(detector):
    data = Path(write_video("a.mp4", list_times(40), movflags="faststart")).read_bytes()
    with serve(build_file_responder(data)) as host:
        assert [f.index for f in detector.stream_video(f"http://{host}/a.mp4")] == list(range(40))
    with (
        serve(build_file_responder(data, sent_fraction=0.6)) as host,
        pytest.raises(UserError, match="lost the connection"),
    ):
        list(detector.stream_video(f"http://{host}/a.mp4"))


def test_remote_playlist_opens_no_other_url(detector):
    requests = []
    with serve(lambda reader, _: requests.append(read_request(reader))) as other_host:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{other_host}/a.ts\n"
        with (
            serve(build_file_responder(playlist.encode())) as host,
            pytest.raises(UserError, match="Playlists"),
        ):
            list(detector.stream_video(f"http://{host}/a.m3u8"))
    assert not requests


def test_credentials_appear_in_no_output(cli):
    with serve(build_rtsp_responder(60)) as host:
        url = f"rtsp://admin:secret@{host}/live/main?token=secret"
        status, output, errors = cli("predict", url, "--json", "--out", "out")
    assert status == 2 and f"rtsp://{host}/live/main: lost the connection" in errors
    assert sorted(os.listdir("out")) == ["main.jsonl", "main.mp4"]
    assert output == Path("out/main.jsonl").read_text() and "secret" not in output + errors
    assert cv2.VideoCapture("out/main.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == output.count("\n") > 0


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("http://user:secret@{host}/a?key=secret", "cannot open the video (Server returned 404"),
        ("rtsp://user:secret/x@{host}/a", "no valid host and port"),
        ("rtsp://", "no valid host and port"),
        ("ftp://user:secret@{host}/a.mp4", "the scheme must be one of rtsp"),
    ],
)
def test_bad_url_gives_its_cause(cli, template, message):
    def respond(reader, writer):
        read_request(reader)
        writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")

    with serve(respond) as host:
        status, _, errors = cli("predict", template.format(host=host))
    assert status == 2 and message in errors and "secret" not in errors


def test_webcam_gives_rgb_frames_until_it_is_disconnected(detector, monkeypatch):
    reads, released = iter([(True, draw_frame(0)), (False, None)]), threading.Event()
    capture = SimpleNamespace(isOpened=lambda: True, read=reads.__next__, release=released.set)
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture)
    frames = detector.stream_video(0)
    assert (next(frames).image == draw_frame(0)[..., ::-1]).all()
    with pytest.raises(UserError, match="webcam-0: gives no more frames"):
        next(frames)
    assert released.is_set()
