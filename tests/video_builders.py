"""Small videos, and servers on loopback that stream them."""

import base64
import re
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

BOX = (16, 8, 48, 24)  # the bright region of each frame


def draw_frame(index, size=(128, 64)):
    """Return dark noise, which keeps the packets large, with a white rectangle at BOX."""
    rgb = np.random.default_rng(index).integers(96, size=(*size[::-1], 3), dtype=np.uint8)
    rgb[BOX[1] : BOX[3], BOX[0] : BOX[2]] = 255
    return rgb


def write_video(path, times, codec="libx264", size=(128, 64), rate=25, configure=None, **options):
    """Write a frame at each of `times`, in seconds. `options` go to the muxer."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate)
        encoder = stream.cctx
        encoder.width, encoder.height, encoder.gop_size = *size, 10
        encoder.pix_fmt = {"mjpeg": "yuvj420p", "ffv1": "bgr0"}.get(codec, "yuv420p")
        is_constant_rate = all((time * rate) % 1 == 0 for time in times)
        encoder.time_base = 1 / Fraction(rate) if is_constant_rate else Fraction(1, 1000)
        if codec == "libx264":
            encoder.options = {"preset": "veryfast", "crf": "18"}
        else:
            encoder.qmax = 3
        if configure:
            configure(stream)
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(draw_frame(index, size))
            frame.pts, frame.time_base = round(time / encoder.time_base), encoder.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def list_times(count, rate=25):
    return [index / Fraction(rate) for index in range(count)]


@contextmanager
def serve(respond):
    """Call `respond(reader, writer)` for each connection. Yields the server's host:port."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):  # The client may disconnect first.
                respond(self.rfile, self.wfile)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def read_request(reader):
    lines = []
    while (line := reader.readline()).strip():
        lines.append(line.decode())
    return "".join(lines)


def build_rtsp_responder(frame_count, before_frame=lambda index: None):
    """Return a `respond` for `serve` that streams H.264 over RTP in the RTSP connection."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 128, 64, "yuv420p"
    encoder.time_base, encoder.framerate = Fraction(1, 25), 25
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency"}
    frames = []
    for index in range(frame_count):
        frame = av.VideoFrame.from_ndarray(draw_frame(index))
        frame.pts = index
        (packet,) = encoder.encode(frame)
        frames.append(re.split(b"\0?\0\0\1", bytes(packet))[1:])
    parameter_sets = b",".join(map(base64.b64encode, frames[0][:2])).decode()
    description = (
        "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
        f"a=fmtp:96 packetization-mode=1;sprop-parameter-sets={parameter_sets}\r\n"
        "a=control:video\r\n"
    )

    def respond(reader, writer):
        while request := read_request(reader):
            body = description if request.startswith("DESCRIBE") else ""
            sequence_header = re.search(r"CSeq: \d+", request)[0]
            writer.write(
                f"RTSP/1.0 200 OK\r\n{sequence_header}\r\nSession: 1\r\n"
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            if request.startswith("PLAY"):
                break
        sequence_number = 0
        for index, nal_units in enumerate(frames):
            before_frame(index)
            for nal_unit in nal_units:
                payload_type = 96 | 0x80 * (nal_unit is nal_units[-1])
                header = struct.pack(">BBHII", 0x80, payload_type, sequence_number, index * 3600, 1)
                writer.write(b"$\0" + struct.pack(">H", 12 + len(nal_unit)) + header + nal_unit)
                sequence_number += 1

    return respond
