import functools
import http.server
import shutil
import ssl
import subprocess
import threading

import besra
import pytest


@pytest.fixture
def url(tmp_path, picture):
    """A video of one frame, behind the self-signed tmp_path/cert.pem."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{command} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    with besra.VideoWriter(tmp_path / "a.mp4") as writer:
        writer.write(picture, 0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/a.mp4"
        server.shutdown()


def test_an_unknown_certificate_is_refused_unless_trusted_or_waived(url, tmp_path):
    with pytest.raises(besra.Error, match="certificate"):
        next(besra.VideoReader(url))
    for options in ({"ca_file": str(tmp_path / "cert.pem")}, {"tls_verify": "0"}):
        assert next(besra.VideoReader(url, input_options=options)).index == 0
