"""Web and RTSP servers on loopback, with or without TLS, that note what they are sent."""

import base64
import contextlib
import hashlib
import http.client
import http.server
import queue
import re
import shutil
import socketserver
import ssl
import struct
import subprocess
import threading
import time

import pytest
from cameras import PIECE

USER, PASSWORD = "admin", "hunter2/@"
LOGIN = "admin:hunter2%2F%40"
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
CHALLENGES = {"basic": 'Basic realm="r"', "digest": 'Digest realm="r", nonce="n", qop="auth"'}


def make_certificate(folder, kind, name):
    """Writes KIND.pem and KIND.key."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj "
        f"/CN={kind} -addext subjectAltName={name} -keyout {kind}.key -out {kind}.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def tls_with(folder, kind):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / f"{kind}.pem", folder / f"{kind}.key")
    return tls


def is_logged_in(kind, authorization, method, target):
    if kind != "digest":
        return kind is None or authorization == BASIC
    fields = dict(re.findall(r'(\w+)="?([^",]*)', authorization or ""))

    def md5(*parts):
        return hashlib.md5(":".join(map(str, parts)).encode()).hexdigest()

    middle = "n", fields.get("nc"), fields.get("cnonce"), "auth"
    right = md5(md5(USER, "r", PASSWORD), *middle, md5(method, target))
    return fields.get("uri") == target and fields.get("response") == right


class Server(socketserver.ThreadingTCPServer):
    """`seen` has the target and the headers of each request."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, handler, tls=None, port=0, **settings):
        super().__init__(("127.0.0.1", port), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.seen, self.login, self.redirect, self.tunnel = [], None, None, queue.Queue()
        vars(self).update(settings)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{handler.scheme}{'s' if tls else ''}://{self.address}"
        self.url_with_login = self.url.replace("//", f"//{LOGIN}@")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *arguments):
        """Clients hang up at any time."""

    def close(self):
        self.shutdown()
        self.server_close()


class Web(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder`. A file X.redirect holds where X has moved, and X.cut says that
    X breaks off halfway."""

    scheme, protocol_version = "http", "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.seen.append((self.path, dict(self.headers)))
        path = server.folder / self.path.split("?")[0].lstrip("/")
        moved, cut = (path.with_name(f"{path.name}.{kind}") for kind in ("redirect", "cut"))
        if not is_logged_in(server.login, self.headers["Authorization"], "GET", self.path):
            return self.answer(401, {"WWW-Authenticate": CHALLENGES[server.login]})
        if moved.exists():
            return self.answer(302, {"Location": moved.read_text(), "Set-Cookie": "visit=1"})
        if not path.is_file():
            return self.answer(404, {})
        body, size = path.read_bytes(), path.stat().st_size
        first, last = re.findall(r"(\d+)-(\d*)", self.headers["Range"] or "0-")[0]
        body = body[int(first) : int(last or size) + 1]
        part = f"bytes {first}-{int(first) + len(body) - 1}/{size}"
        self.close_connection = cut.exists()
        kind = "audio/mpegurl" if path.suffix == ".m3u8" else "application/octet-stream"
        self.answer(
            206,
            {"Content-Range": part, "Content-Type": kind},
            body,
            len(body) // (1 + cut.exists()),
        )

    def answer(self, status, headers, body=b"", sent=0):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *arguments):
        pass


class Scripted(socketserver.StreamRequestHandler):
    """Sends the pieces that the server's `script` gives for a target and its headers."""

    scheme = "http"

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        headers = http.client.parse_headers(self.rfile)
        self.server.seen.append((target, headers))
        for piece in self.server.script(target, headers):
            self.wfile.write(piece)


class Rtsp(socketserver.StreamRequestHandler):
    """Plays the server's MPEG-TS `clip`, directly or through QuickTime's tunnel."""

    scheme = "rtsp"

    def handle(self):
        requests = iter(self.read_head, "")
        while head := next(requests, ""):
            (method, target, _), *lines = (line.split(" ", 2) for line in head.splitlines())
            headers = {line[0][:-1]: " ".join(line[1:]) for line in lines if line[0]}
            server = self.server
            server.seen.append((target, headers))
            may = is_logged_in(server.login, headers.get("Authorization"), method, target)
            if not may:
                self.answer(401, headers, f"WWW-Authenticate: {CHALLENGES[server.login]}\r\n")
            elif method == "GET":
                self.answer(200, headers)
                requests = iter(server.tunnel.get, "")
            elif method == "POST":
                return self.pass_into_tunnel()
            elif "missing" in target:
                self.answer(f"404 No {target.split('/', 3)[3]} here", headers)
            elif method == "DESCRIBE" and server.redirect:
                self.answer(302, headers, f"Location: {server.redirect}\r\n")
            else:
                body = "v=0\r\ns=cam\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\n" * (method == "DESCRIBE")
                session = "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                self.answer(200, headers, session, body)
                if method == "PLAY":
                    return self.play()

    def read_head(self):
        return b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")).decode()

    def pass_into_tunnel(self):
        with contextlib.suppress(OSError):
            while request := self.rfile.read1():
                self.server.tunnel.put(base64.b64decode(request).decode())

    def answer(self, status, asked, headers="", body=""):
        protocol = "RTSP" if "CSeq" in asked else "HTTP"
        start = f"{protocol}/1.0 {status} -\r\nCSeq: {asked.get('CSeq')}\r\n"
        self.wfile.write(f"{start}{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def play(self):
        clip = self.server.clip
        for number, start in enumerate(range(0, len(clip), PIECE)):
            rtp = struct.pack(">BBHII", 0x80, 33, number, number * 900, 1)
            rtp += clip[start : start + PIECE]
            self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
            time.sleep(0.002)
        self.rfile.read()


class Raw(socketserver.StreamRequestHandler):
    """Sends the server's `clip` as it is."""

    scheme = "tl"

    def handle(self):
        self.wfile.write(self.server.clip)
        self.server.seen += self.rfile.readlines()
