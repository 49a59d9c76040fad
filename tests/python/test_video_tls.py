"""Nothing goes to, or comes from, a server that was not verified, and secrets stay secret."""

import contextlib
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import time

import besra
import pytest
from films import busy_film, ffmpeg, film, first_frame, read
from servers import BASIC, LOGIN, Raw, Rtsp, Server, Web, make_certificate, tls_with

BAD = ["stranger", "misnamed"]


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """ca.pem trusts "good", and "misnamed", which is for another host. Nobody knows "stranger"."""
    folder = tmp_path_factory.mktemp("keys")
    names = {"good": "IP:127.0.0.1", "misnamed": "DNS:camera.example", "stranger": "IP:127.0.0.1"}
    for kind, name in names.items():
        make_certificate(folder, kind, name)
    trusted = [(folder / f"{kind}.pem").read_text() for kind in ("good", "misnamed")]
    (folder / "ca.pem").write_text("".join(trusted))
    return folder


@pytest.fixture
def trust(keys):
    return {"input_options": {"ca_file": keys / "ca.pem"}}


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    whole = busy_film(folder / "a.mp4", "-g 25")
    (folder / "key.ts").write_bytes(b"<not a manifest>")
    (folder / "key.txt").write_text(f"key.ts\n{folder / 'key.ts'}\n")
    hls, dash = "-c copy -hls_time 1 -hls_playlist_type vod", "-c copy -seg_duration 1"
    for name, flags, *files in [
        ("a.m3u8", hls),
        ("ranges.m3u8", f"{hls} -hls_flags single_file"),
        ("locked.m3u8", f"{hls} -hls_key_info_file", folder / "key.txt"),
        ("a.mpd", dash),
        ("ranges.mpd", f"{dash} -single_file 1"),
        ("counted.mpd", f"{dash} -use_timeline 0"),
    ]:
        ffmpeg("-i", whole, *flags.split(), *files, folder / name)
    # FFmpeg counts a list's segments from 0.
    text = (folder / "ranges.mpd").read_text()
    (folder / "ranges.mpd").write_text(text.replace('startNumber="1"', 'startNumber="0"'))
    film(folder / "camera.ts", frames=150, flags=("-pix_fmt", "yuv420p", "-g", 1))
    return folder


@pytest.fixture
def folder(media, tmp_path):
    return shutil.copytree(media, tmp_path / "www")


@pytest.fixture
def start(keys, folder):
    """Starts a server with the certificate `kind`, or without TLS."""
    started = []

    def start(handler, kind=None, **settings):
        tls = kind and tls_with(keys, kind)
        if settings.pop("asks_for_certificate", False):
            tls.verify_mode = ssl.CERT_REQUIRED
            tls.load_verify_locations(keys / "stranger.pem")
        clip = (folder / "camera.ts").read_bytes()
        started.append(Server(handler, tls, folder=folder, clip=clip, **settings))
        return started[-1]

    yield start
    for server in started:
        server.close()


def move_to(url, folder, kind):
    """Writes a playlist that has a part of the film at `url`, and gives its name."""
    name, pattern, replacement = {
        "segments": ("a.m3u8", r"(?m)^a\d", rf"{url}/\g<0>"),
        "no scheme": ("a.m3u8", r"(?m)^a\d", rf"{url[6:]}/\g<0>"),
        "key": ("locked.m3u8", 'URI="', f'URI="{url}/'),
        "locked segments": ("locked.m3u8", r"(?m)^locked\d", rf"{url}/\g<0>"),
        "variant": ("a.m3u8", "(?s)\n.*", f"\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{url}/a.m3u8\n"),
        "base": ("a.mpd", "<Period", f"<BaseURL>{url}/</BaseURL><Period"),
        "template": ("a.mpd", 'media="', f'media="{url.replace("h", "&#104;")}/'),
    }[kind]
    (folder / f"moved-{name}").write_text(re.sub(pattern, replacement, (folder / name).read_text()))
    return f"moved-{name}"


KINDS = ["segments", "no scheme", "key", "locked segments", "variant", "base", "template"]


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.m3u8", "locked.m3u8", "ranges.m3u8", "a.mpd", "counted.mpd", "ranges.mpd"]
)
@pytest.mark.parametrize("login", ["basic", "digest"])
def test_a_verified_web_server_gets_the_password(start, trust, name, login):
    server = start(Web, "good", login=login)
    assert read(f"{server.url_with_login}/{name}", **trust) == (50, "")


@pytest.mark.parametrize("kind", BAD)
@pytest.mark.parametrize("handler", [Web, Rtsp, Raw])
def test_a_bad_certificate_is_refused_at_once_unless_waived(start, trust, kind, handler):
    server = start(handler, kind, login="basic")
    url = f"{server.url_with_login}/a.mp4"
    for options in ({}, trust, {"live": True}):
        count, error = read(url, **options)
        assert (count, server.seen) == (0, []) and "certificate" in error
    assert first_frame(url, input_options={"tls_verify": 0}).shape == (128, 192, 3)


@pytest.mark.parametrize("handler", [Web, Rtsp, Raw])
def test_the_expected_name_and_a_client_certificate_can_be_given(start, trust, keys, handler):
    server = start(handler, "misnamed", asks_for_certificate=True)
    own = {"cert_file": keys / "stranger.pem", "key_file": keys / "stranger.key"}
    trust["input_options"] |= {"verifyhost": "camera.example", **own}
    assert first_frame(f"{server.url}/a.mp4", **trust).shape == (128, 192, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", ["https", "http", "file"])
@pytest.mark.parametrize("certificate", ["good", *BAD])
def test_every_part_of_a_playlist_is_verified(start, trust, folder, kind, place, certificate):
    other = start(Web, certificate)
    name = move_to(
        other.url, folder, kind.replace("no scheme", "segments") if place == "http" else kind
    )
    if place == "file":
        assert "protocol_whitelist" in read(folder / name)[1] and not other.seen
        trust["input_options"]["protocol_whitelist"] = "file,crypto,https,tls,tcp"
    home = folder if place == "file" else start(Web, "good" if place == "https" else None).url
    count, error = read(f"{home}/{name}", **trust)
    if certificate == "good":
        assert (count, error) == (50, "") and other.seen
    else:
        assert (count, other.seen) == (0, []) and "certificate" in error


@pytest.mark.parametrize("kind", ["redirect", *KINDS])
def test_credentials_stay_with_their_server(start, trust, folder, kind):
    home, other = start(Web, "good", login="basic"), start(Web, "good")
    (folder / "redirect.redirect").write_text(f"{other.url}/a.m3u8")
    name = kind if kind == "redirect" else move_to(other.url, folder, kind)
    headers = "X-Api-Key: hunter2\r\nReferer: page\r\n"
    trust["input_options"] |= {"headers": headers, "auth_type": "basic"}
    assert read(f"{home.url_with_login}/{name}", **trust) == (50, "")
    assert all(h["Authorization"] == BASIC and h["X-Api-Key"] for _, h in home.seen)
    assert other.seen and all(h["Referer"] == "page" for _, h in other.seen)
    assert not any("Authorization" in h or "X-Api-Key" in h for _, h in other.seen)


def test_cookies_go_to_their_host_alone(start, folder):
    home = start(Web)
    name = move_to(home.url.replace("127.0.0.1", "localhost"), folder, "segments")
    (folder / "in.redirect").write_text(name)
    assert read(f"{home.url}/in", input_options={"cookies": "key=hunter2; path=/"}) == (50, "")
    cookies = {path: sorted(h.get("Cookie", "").split("; ")) for path, h in home.seen}
    assert cookies[f"/{name}"] == ["key=hunter2", "visit=1"] and cookies["/a0.ts"] == [""]


@pytest.mark.parametrize("certificate", [*BAD, None])
def test_a_web_redirect_is_verified(start, trust, folder, certificate):
    other = start(Web, certificate)
    (folder / "in.redirect").write_text(f"{other.url}/a.mp4")
    url = f"{start(Web, None if certificate else 'good').url}/in"
    count, error = read(url, **trust)
    assert (count, other.seen) == (0, []) and re.search("certificate|has no TLS", error)
    assert read(url, input_options={"tls_verify": 0}) == (50, "")


def test_the_proxy_of_the_environment_never_stands_before_a_relay(start, trust, monkeypatch):
    proxy = start(Web)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("https_proxy", "")
    monkeypatch.setenv("no_proxy", "elsewhere")
    for name in ("a.m3u8", "a.mpd"):
        assert read(f"{start(Web, 'good').url}/{name}", **trust) == (50, "")
    assert not proxy.seen


@pytest.mark.parametrize("login", ["basic", "digest"])
@pytest.mark.parametrize("transport", ["tcp", "http", "https"])
def test_a_verified_camera_is_addressed_by_its_own_name(start, trust, login, transport):
    camera = start(Rtsp, None if transport == "http" else "good", login=login)
    trust["input_options"]["rtsp_transport"] = transport
    scheme = "rtsps" if transport == "tcp" else "rtsp"
    url = f"{scheme}://{LOGIN}@{camera.address}/cam?a=1"
    assert first_frame(url, reconnects=0, **trust)[32, 32, 0] > 200
    targets = {target.rstrip("/") for target, headers in camera.seen if "CSeq" in headers}
    assert targets == {f"{scheme}://{camera.address}/cam?a=1"}


@pytest.mark.parametrize("kind", BAD)
def test_a_tunnel_is_verified(start, trust, kind):
    camera = start(Rtsp, kind, login="basic")
    trust["input_options"]["rtsp_transport"] = "https"
    assert "certificate" in read(f"rtsp://{LOGIN}@{camera.address}/cam", **trust)[1]
    assert not camera.seen


@pytest.mark.parametrize("certificate", ["good", *BAD])
def test_a_camera_may_redirect_to_its_own_tls_port(start, trust, certificate):
    secure = start(Rtsp, certificate, login="digest")
    url = f"{start(Rtsp, redirect=f'{secure.url}/cam').url_with_login}/cam"
    if certificate == "good":
        assert first_frame(url, **trust)[32, 32, 0] > 200
    else:
        assert "certificate" in read(url, **trust)[1] and not secure.seen


@pytest.mark.parametrize("certificate", ["good", None])
def test_a_password_does_not_follow_a_camera_to_another_server(start, trust, certificate):
    other = start(Rtsp, certificate, login="basic")
    home = start(Rtsp, certificate, login="basic", redirect=f"{other.url}/cam")
    assert "401" in read(f"{home.url_with_login}/cam", **trust)[1]
    assert other.seen and not any("Authorization" in headers for _, headers in other.seen)
    other.login = None
    assert first_frame(f"{home.url_with_login}/cam", **trust)[32, 32, 0] > 200


def test_rtsps_does_not_fall_back_to_rtsp(start, trust):
    plain = start(Rtsp)
    url = f"{start(Rtsp, 'good', redirect=f'{plain.url}/cam').url}/cam"
    assert "has no TLS" in read(url, **trust)[1] and not plain.seen


@pytest.mark.parametrize("certificate", ["good", *BAD])
def test_rtmps_is_verified(start, trust, folder, certificate):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    sent = bytearray()

    class Front(socketserver.BaseRequestHandler):
        scheme = "rtmp"

        def handle(self):
            self.request.do_handshake()
            with socket.create_connection(("127.0.0.1", port)) as back:
                peers = {back: self.request, self.request: back}
                while part := (ready := select.select(peers, [], [])[0][0]).recv(1 << 16):
                    peers[ready].sendall(part)
                    sent.extend(part * (ready is not back))

    front = start(Front, certificate)
    command = ["ffmpeg", "-v", "quiet", "-stream_loop", "-1", "-i", folder / "a.mp4"]
    command += ["-c", "copy", "-f", "flv"]
    with subprocess.Popen([*command, "-listen", "1", f"rtmp://127.0.0.1:{port}/live/key"]) as back:
        try:
            if certificate == "good":
                assert first_frame(f"{front.url}/live/key", reconnects=8, **trust).shape[0] == 128
                assert front.address.encode() in sent
            else:
                assert "certificate" in read(f"{front.url}/live/key", **trust)[1] and not sent
        finally:
            back.kill()


@pytest.mark.parametrize("scheme", ["rtmpts", "gophers", "sftp"])
def test_what_cannot_be_verified_is_refused(start, scheme):
    server = start(Raw, "good")
    assert "tls_verify=0" in read(f"{scheme}://{LOGIN}@{server.address}/a")[1] and not server.seen


def own_listening_ports():
    ports = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, 1) as found:
            if found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                ports.add(found.getsockname()[1])
    return ports


def test_the_web_relay_serves_no_other_program(start, trust):
    server = start(Web, "good")
    before = own_listening_ports()
    route = f"{server.url_with_login}/camera.ts"
    with besra.VideoReader(route, live=True, timeout=60, **trust) as reader:
        next(reader)
        (port,) = own_listening_ports() - before
        script = (
            "import socket, sys\n"
            f"relay = socket.create_connection(('127.0.0.1', {port}))\n"
            "relay.sendall(b'GET /a.mp4 HTTP/1.0\\r\\n\\r\\n')\n"
            "sys.stdout.buffer.write(relay.recv(12)[9:])"
        )
        other = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert other.stdout == b"401" and "/a.mp4" not in str(server.seen)


def test_byte_ranges_of_a_local_manifest_are_refused(folder):
    assert "byte ranges" in read(folder / "ranges.mpd")[1]


def test_a_wrapped_url_is_verified_too(start, trust):
    assert read(f"async:{start(Web, 'good').url}/a.mp4", **trust) == (50, "")
    assert "certificate" in read(f"async:{start(Web, 'misnamed').url}/a.mp4", **trust)[1]


def test_no_message_holds_a_secret(start, folder, capfd, caplog):
    web, camera = start(Web), start(Rtsp)
    playlist = (folder / "a.m3u8").read_text()
    for name, segment in [("gone", "hunter2/a1.ts?k=hunter2"), ("odd", "hunter2 hunter2.exe")]:
        (folder / f"{name}.m3u8").write_text(playlist.replace("a1.ts", segment))
    for url in [
        f"{web.url}/hunter2/a.mp4?k=hunter2",
        f"{web.url_with_login}/gone.m3u8?k=hunter2",
        f"{web.url}/odd.m3u8",
        f"{camera.url_with_login}/missing/hunter2?k=hunter2",
        f"rtsp://hunter2:hunter2/hunter2@{camera.address}/cam",
        f"rtmp://{web.address}/hunter2/hunter2",
    ]:
        error = read(url, names="camera", reconnects=0, timeout=1)[1]
        assert error.startswith("camera: ") and "hunter2" not in error
    assert "hunter2" not in capfd.readouterr().err + caplog.text


@pytest.mark.parametrize(
    "name, lost",
    [
        ("a.m3u8", "a1.ts"),
        ("a.mpd", "chunk-stream0-00002.m4s"),
        ("counted.mpd", "chunk-stream0-00002.m4s"),
    ],
)
@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_segment_that_cannot_be_had_is_an_error(start, folder, name, lost, fault):
    (folder / lost).unlink() if fault == "missing" else (folder / f"{lost}.cut").touch()
    count, error = read(f"{start(Web).url}/{name}")
    assert 25 <= count < 50 and error


@pytest.mark.parametrize("handler", [Web, Rtsp])
def test_a_wrong_password_and_a_wrong_path_are_errors_at_once(start, handler):
    server = start(handler, login="digest")
    for live in (None, True):
        assert "401" in read(f"{server.url.replace('//', '//admin:wrong@')}/cam", live=live)[1]
    assert "404" in read(f"{server.url_with_login}/missing")[1]


@pytest.mark.parametrize("handler, kind", [(Rtsp, None), (Rtsp, "good"), (Web, None)])
def test_a_camera_that_is_down_at_the_start_is_waited_for(start, trust, caplog, handler, kind):
    gone = start(handler, kind)
    gone.close()
    # A socket that does not listen keeps the port from being handed to another connection.
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(gone.server_address)
    url = f"{gone.url}/camera.ts"
    assert read(url, reconnects=1, **trust)[1] and "waiting for it" in caplog.text
    caplog.clear()
    with holder, besra.VideoReader(url, **trust) as reader:
        while "waiting for it" not in caplog.text:
            assert not reader.status().ended
            time.sleep(0.01)
        start(handler, kind, port=gone.server_address[1])
        frame = next(reader)
        assert frame.time == pytest.approx(frame.index / 10) and reader.status().reconnects == 0


def test_a_file_on_a_server_that_is_down_is_an_error_at_once(start):
    gone = start(Web)
    gone.close()
    for name in ("a.MP4", "a.vob#t=1", "a.jpg"):
        assert "cannot be reached" in read(f"{gone.url}/{name}")[1]


@pytest.mark.parametrize("name", ["api/stream.mp4?src=door", "video.mjpg", "live.flv", ""])
def test_a_web_camera_that_is_named_like_a_file_is_waited_for(start, caplog, name):
    gone = start(Web)
    gone.close()
    with besra.VideoReader(f"{gone.url}/{name}") as reader:
        while "waiting for it" not in caplog.text:
            assert not reader.status().ended
            time.sleep(0.01)
        assert not reader.status().ended
