"""Video comes from every kind of web server, with and without TLS."""

import gzip
import re
import threading
import time

import besra
import pytest
from films import busy_film, ffmpeg, read
from servers import BASIC, Scripted, Server, make_certificate, tls_with

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n"
MOTION_JPEG = b"Content-Type: multipart/x-mixed-replace; boundary=b\r\n"
KINDS = {
    "fast.mp4": "-movflags faststart",
    "fragments.mp4": "-movflags frag_keyframe+empty_moov",
    "a.avi": "-bsf:v h264_mp4toannexb",
    "a.mkv": "",
    "a.flv": "",
    "a.ts": "",
}


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    """The films are larger than FFmpeg's buffers, within which it can always seek."""
    folder = tmp_path_factory.mktemp("media")
    make_certificate(folder, "good", "IP:127.0.0.1")
    noisy = "-vf noise=alls=60:allf=t -preset ultrafast -crf 10 -g 10"
    whole = busy_film(folder / "whole.mp4", noisy, sound=True)
    for name, flags in KINDS.items():
        ffmpeg("-i", whole, "-c", "copy", *flags.split(), folder / name)
    busy_film(folder / "a.jpg", frames=1)
    return folder


@pytest.fixture(params=["http", "https"])
def start(request, media, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(media / "good.pem"))
    started = []

    def start(script):
        tls = tls_with(media, "good") if request.param == "https" else None
        started.append(Server(Scripted, tls, script=script))
        return started[-1]

    yield start
    for server in started:
        server.close()


def chunk(body):
    return b"%x\r\n%s\r\n" % (len(body), body)


def sized(body):
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def ranged(body, headers):
    first = int(re.search(r"\d+", headers["Range"] or "0")[0])
    head = b"HTTP/1.1 206 -\r\nContent-Range: bytes %d-%d/%d\r\n"
    return head % (first, len(body) - 1, len(body)), body[first:]


def answer(kind, body, headers):
    head, part = ranged(body, headers)
    return {
        "no ranges": [OK, sized(body)],
        "false ranges": [OK, b"Accept-Ranges: bytes\r\n", sized(body)],
        "chunks": [OK, CHUNKS, chunk(body), chunk(b"")],
        "ranges in chunks": [head, CHUNKS, chunk(part), chunk(b"")],
        "packed": [OK, b"Content-Encoding: gzip\r\n", sized(gzip.compress(body, 0))],
        "sloppy ranges": [head, b"no colon\r\n", sized(part)],
    }[kind]


@pytest.mark.parametrize(
    "kind", ["no ranges", "false ranges", "chunks", "ranges in chunks", "packed", "sloppy ranges"]
)
def test_a_file_is_read_whole_from_any_server(start, media, kind):
    server = start(lambda target, headers: answer(kind, (media / target[1:]).read_bytes(), headers))
    for name in [*KINDS, "whole.mp4"]:
        assert read(f"{server.url}/{name}", reconnects=0) == (50, ""), name


def test_a_long_file_in_chunks_loses_no_frame_and_a_break_is_an_error(start, tmp_path):
    body = busy_film(tmp_path / "a.ts", "-r 2", frames=2500).read_bytes()
    endings = {"/whole": chunk(b""), "/broken": b"", "/garbled": b"no size\r\n"}
    server = start(lambda target, _: [OK, CHUNKS, chunk(body), endings[target]])
    assert read(f"{server.url}/whole") == (201, "")
    assert "broke the connection off" in read(f"{server.url}/broken")[1]
    assert read(f"{server.url}/garbled", reconnects=0)[1]


@pytest.mark.parametrize("ending", ["breaks", "goes on slowly"])
def test_a_camera_that_sends_its_backlog_in_chunks_is_live(start, media, ending):
    body = (media / "a.ts").read_bytes()

    def play(*_):
        yield from (OK, CHUNKS, chunk(body * 4))
        for first in range(0, len(body) * (ending != "breaks"), 18800):
            time.sleep(0.1)
            yield chunk(body[first : first + 18800])
        yield chunk(b"") * (ending != "breaks")

    with besra.VideoReader(f"{start(play).url}/cam") as reader:
        next(reader)
        assert reader.status().live


def test_a_live_mp4_gives_frames_before_it_ends(start, media):
    done = threading.Event()

    def play(*_):
        yield from (OK, b"\r\n", (media / "fragments.mp4").read_bytes()[:-1000])
        done.wait()

    with besra.VideoReader(f"{start(play).url}/stream.mp4?src=door") as reader:
        assert next(reader).to_rgb().shape == (128, 192, 3)
    done.set()


def motion_jpeg(head, media):
    part = b"--b\r\nContent-Type: image/jpeg\r\n" + sized((media / "a.jpg").read_bytes()) + b"\r\n"
    return [head, MOTION_JPEG, b"\r\n", part * 10]


def last_index(url, **options):
    index = None
    with pytest.raises(besra.Error, match="the stream ended"):
        for frame in besra.VideoReader(url, reconnects=0, **options):
            index = frame.index
    return index


@pytest.mark.parametrize(
    "head",
    [
        b"ICY 200 OK\r\n",
        b"HTTP/1.2 200 OK\n",
        b"Server: no status\r\n",
        OK + b"Content-Length: -1\r\n",
        OK + b"no colon\r\n",
        OK + b"Content-Encoding: UTF-8\r\n",
        OK + b"Transfer-Encoding: binary\r\n",
        OK + b"X-Name: a\0b\r\n",
    ],
)
def test_a_camera_may_be_sloppy(start, media, head):
    camera = start(lambda *_: motion_jpeg(head, media))
    assert last_index(f"{camera.url}/cam") == 9
    camera.seen.clear()
    assert last_index(f"{camera.url}/cam") == 9 and len(camera.seen) == 1


def test_a_camera_may_stay_silent_after_its_challenge(start, media):
    done = threading.Event()

    def challenge(_, headers):
        if headers["Authorization"] == BASIC:
            yield from motion_jpeg(OK, media)
        else:
            yield b'HTTP/1.0 401 -\r\nWWW-Authenticate: Basic realm="r"\r\n\r\n'
            done.wait()

    camera = start(challenge)
    assert last_index(f"{camera.url_with_login}/cam") == 9
    assert "401" in read(f"{camera.url}/cam")[1]
    done.set()


def test_credentials_stay_with_a_sloppy_camera(start, media):
    other = start(lambda *_: motion_jpeg(b"ICY 200 OK\r\n", media))

    def lead_on(target, headers):
        if headers["Authorization"] != BASIC:
            return [b'HTTP/1.0 401 -\r\nno colon\r\nWWW-Authenticate: Basic realm="r"\r\n\r\n']
        place = b"../moved" if target == "/a/cam" else other.url.encode()
        return [b"HTTP/1.0 302 -\r\nno colon\r\nContent-Length: 9\r\nLocation: %s\r\n\r\n" % place]

    home = start(lead_on)
    options = {"headers": "X-Api-Key: hunter2"}
    assert last_index(f"{home.url_with_login}/a/cam", input_options=options) == 9
    assert home.seen[-1][0] == "/moved" and all(h["X-Api-Key"] for _, h in home.seen)
    assert {h["Host"] for _, h in home.seen} == {home.address}
    assert not any(h["Authorization"] or h["X-Api-Key"] for _, h in other.seen)


@pytest.mark.parametrize("start", ["https"], indirect=True)
def test_a_server_that_is_known_as_sloppy_is_verified_again(start, media, monkeypatch):
    camera = start(lambda *_: motion_jpeg(b"ICY 200 OK\r\n", media))
    assert last_index(f"{camera.url}/cam") == 9
    camera.seen.clear()
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate" in read(f"{camera.url}/cam")[1] and not camera.seen


@pytest.mark.parametrize("start", ["http"], indirect=True)
def test_a_proxy_for_other_protocols_is_not_used(start, media, monkeypatch):
    proxy, server = start(lambda *_: []), start(lambda *_: motion_jpeg(OK, media))
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", proxy.url)
    assert last_index(f"{server.url}/cam") == 9 and not proxy.seen
