"""Cameras on loopback, which play an MPEG-TS clip over HTTP or RTSP and then misbehave."""

import socket
import struct
import threading
import time

PIECE = 188 * 7


class Camera:
    """Each connection takes the next of `script`: a clip, and then "close" or "stall"."""

    def __init__(self, scheme, script):
        self.scheme, self.script = scheme, list(script)
        self.done = threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}/cam"
        self.url = f"{scheme}://{self.address}"
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.done.set()

    def accept(self):
        with self.listener:
            for step in self.script:
                connection = self.listener.accept()[0]
                threading.Thread(target=self.play, args=(connection, *step), daemon=True).start()

    def play(self, connection, clip, ending):
        with connection, connection.makefile("rb") as requests:
            try:
                self.greet(connection, requests)
                for number, start in enumerate(range(0, len(clip), PIECE)):
                    piece = clip[start : start + PIECE]
                    if self.scheme == "rtsp":
                        rtp = struct.pack(">BBHII", 0x80, 33, number, number * 900, 1) + piece
                        piece = struct.pack(">cBH", b"$", 0, len(rtp)) + rtp
                    connection.sendall(piece)
                    time.sleep(0.002)
            except OSError:
                return
            if ending == "stall":
                self.done.wait()

    def greet(self, connection, requests):
        while True:
            method = requests.readline().split(b" ")[0]
            lines = iter(lambda: requests.readline().strip(), b"")
            headers = dict(line.decode().split(": ", 1) for line in lines)
            if self.scheme == "http":
                return connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            body = "v=0\r\ns=cam\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\n" * (method == b"DESCRIBE")
            answer = (
                f"RTSP/1.0 200 OK\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n"
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                f"Content-Length: {len(body)}\r\n\r\n{body}"
            )
            connection.sendall(answer.encode())
            if method == b"PLAY":
                return
