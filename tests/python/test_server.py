import http.client
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import besra
import numpy as np
import pytest

DETECT = "/v2/models/cells/detect"


def ask(server, path, body=None, headers=None, method=None):
    connection = http.client.HTTPConnection(server.address, timeout=60)
    connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def answer(server, path, body=None, status=200):
    response = ask(server, path, json.dumps(body) if isinstance(body, dict) else body)
    assert response.status == status, response.body
    return json.loads(response.body)


def png(folder, pixels):
    besra.write_image(folder / "a.png", pixels)
    return (folder / "a.png").read_bytes()


def half_sent(server, body):
    """A request that the server has accepted, and that lacks its last byte."""
    connection = http.client.HTTPConnection(server.address, timeout=60)
    connection.putrequest("POST", DETECT)
    connection.putheader("Content-Length", len(body))
    connection.endheaders(body[:-1])
    return connection


def wait_for_metric(server, line):
    give_up = time.monotonic() + 30
    while line not in ask(server, "/metrics").body.decode().splitlines():
        assert time.monotonic() < give_up, line
        time.sleep(0.01)


def test_detect_answers_as_the_command_does(serve, program, model, picture, tmp_path):
    body, server = png(tmp_path, picture), serve(model)
    command = [program, "detect", model, "a.png", "--format", "jsonl"]
    printed = subprocess.check_output(command, cwd=tmp_path)
    assert ask(server, DETECT + "?source=a.png", body).body == printed
    assert [d["label"] for d in answer(server, DETECT + "?classes=1", body)["detections"]] == [
        "green"
    ]
    for query in ("score=2", "labels=a.txt", "tile=1"):
        assert query.split("=")[0] in answer(server, f"{DETECT}?{query}", body, 400)["error"]
    for not_an_image in (b"", body[:100], str(tmp_path / "a.png").encode()):
        answer(server, DETECT, not_an_image, 400)
    answer(server, "/v2/models/other/detect", body, 404)
    answer(server, DETECT, None, 405)
    wait_for_metric(server, 'besra_requests_total{model="cells",route="detect",code="400"} 6')
    wait_for_metric(server, 'besra_request_seconds_count{model="cells",route="detect"} 2')


def test_every_client_gets_its_own_answer(serve, model, detector, tmp_path):
    server = serve(model, "--device", "cpu,cpu", "--instances", 2, "--batch", 4, "--threads", 1)
    jobs = []
    for number in range(32):
        pixels = np.zeros((64 + number, 96, 3), np.uint8)
        pixels[20:30, 3 * number : 3 * number + 3, number % 2] = 255
        jobs.append((png(tmp_path, pixels), len(pixels), detector.detect(pixels).boxes))

    def check(job):
        record = answer(server, DETECT, job[0])
        assert record["height"] == job[1]
        np.testing.assert_allclose([d["box"] for d in record["detections"]], job[2], atol=0.01)

    with ThreadPoolExecutor(32) as clients:
        list(clients.map(check, jobs * 10))


def test_a_query_cannot_lift_the_limits(serve, model, picture, tmp_path):
    body, server = png(tmp_path, picture), serve(model, "--max-detections", 3)
    for asked, given in ((0, 3), (3, 3), (2, 2)):
        record = answer(server, f"{DETECT}?score=0&max-detections={asked}", body)
        assert len(record["detections"]) == given and record["truncated"]
    assert "at most 3" in answer(server, DETECT + "?max-detections=5", body, 400)["error"]
    assert len(answer(server, DETECT + "?classes=0&classes=1", body)["detections"]) == 2


def test_on_loopback_a_foreign_host_or_origin_is_refused(serve, model):
    server = serve(model, "--allow-host", "proxy.example")
    port = server.address.split(":")[1]
    own = [{"Host": host} for host in (f"localhost:{port}", "[::1]:9", "Proxy.Example:443")]
    own += [{"Origin": f"http://{server.address}"}, {"Origin": "https://proxy.example"}]
    foreign = [{"Host": host} for host in ("other.example", "127.0.0.1.other.example", "10.0.0.1")]
    foreign += [{"Origin": o} for o in ("http://other.example", "null", "http://127.0.0.1:1")]
    foreign += [{"Host": "other.example", "Origin": "http://other.example"}]
    for path in ("/", "/v2/models", "/v2/health/live"):
        assert [ask(server, path, headers=h).status for h in own] == [200] * len(own)
        assert [ask(server, path, headers=h).status for h in foreign] == [403] * len(foreign)
    assert ask(serve(model), "/", headers={"Host": "proxy.example"}).status == 403


def test_any_page_can_be_asked_for(serve, model):
    server, body = serve(model), b"P3 1 1 255 0 0 0\nP3 1 1 255 255 0 0\n"
    first, second = (answer(server, DETECT + query, body) for query in ("", "?page=2"))
    assert (first["page"], first["pages"], first["detections"]) == (1, 2, [])
    assert second["page"] == 2 and second["detections"][0]["label"] == "red"
    answer(server, DETECT + "?page=3", body, 400)


def test_errors_hold_no_paths(serve, model):
    server = serve(f"named={model}")
    for shape in ([1, 3, 1, 1], [1, 1, 1, 3]):
        name = answer(server, "/v2/models/named")["inputs"][0]["name"]
        tensor = {"name": name, "shape": shape, "datatype": "FP32", "data": [0, 0, 0]}
        error = answer(server, "/v2/models/named/infer", {"inputs": [tensor]}, 400)["error"]
        assert model.name in error and model.parent.name not in error


def test_a_served_model_outlasts_a_copy_over_it(serve, program, model, picture, tmp_path):
    body, path = png(tmp_path, picture), tmp_path / "cells"
    name = besra.Session(model).inputs[0].name
    tensor = {"name": name, "shape": [1, 3, 64, 96], "datatype": "FP32", "data": [1] * 18432}
    for command in ("build", "export"):
        subprocess.run([program, command, model, "-o", path], check=True)
        server, untouched = serve(path), serve(model)
        for content in (b"\x7f" * path.stat().st_size, b""):
            path.write_bytes(content)
            assert answer(server, DETECT, body) == answer(untouched, DETECT, body)
            route, request = "/v2/models/cells/infer", {"inputs": [tensor]}
            assert answer(server, route, request) == answer(untouched, route, request)


def test_no_work_is_done_for_a_client_that_has_gone(serve, model, picture, tmp_path):
    body, server = png(tmp_path, picture), serve(model)
    connection = half_sent(server, body)
    wait_for_metric(server, "besra_requests_in_flight 1")
    # Held back, so that the last byte and the end arrive as one.
    connection.sock.send(body[-1:], socket.MSG_MORE)
    connection.close()
    wait_for_metric(server, "besra_requests_in_flight 0")
    assert b'code="200"' not in ask(server, "/metrics").body


def test_metadata_has_the_rank_of_outputs_that_state_none(serve, shared):
    server = serve(shared / "models/wechat-qr-ssd/detect.prototxt")
    assert answer(server, "/v2/models/detect")["outputs"][0]["shape"] == [-1] * 4


def tensor(name, data, **more):
    return {"name": name, "datatype": "FP32", "shape": [len(data), 2], "data": data, **more}


def test_infer_in_json_and_in_binary(serve, difference, tmp_path):
    besra.write_engine(tmp_path / "minus.besra", difference)
    server, route = serve(tmp_path / "minus.besra"), "/v2/models/minus/versions/1/infer"
    described = answer(server, "/v2/models/minus")
    assert described["outputs"] == [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}]
    a, b = tensor("a", [[5, 1]]), tensor("b", [[1, 6]])
    result = answer(server, route, {"id": "7", "inputs": [b, a]})
    assert (result["id"], result["outputs"][0]["data"]) == ("7", [5, -2])

    binary_b = {
        "name": "b",
        "datatype": "FP32",
        "shape": [1, 2],
        "parameters": {"binary_data_size": 8},
    }
    header = json.dumps({"inputs": [a, binary_b], "parameters": {"binary_data_output": True}})
    length = "Inference-Header-Content-Length"
    response = ask(
        server, route, header.encode() + np.float32([1, 6]).tobytes(), {length: len(header)}
    )
    assert response.body[int(response.getheader(length)) :] == np.float32([5, -2]).tobytes()

    for wrong, cause in [
        ([a], "'b' is missing"),
        ([a, a, b], "twice"),
        ([a, {**b, "name": "c"}], "no input 'c'"),
        ([a, {**b, "datatype": "INT32"}], "is FP32, not INT32"),
        ([a, {**b, "shape": [10**9, 2]}], "has 2 elements"),
        ([a, {**b, "shape": [-1, 2]}], "'shape'"),
        ([a, {**b, "data": ["1", "2"]}], "element 0"),
        ([a, {**b, "data": [1e39, 0]}], "out of the range"),
        ([a, binary_b], "has 0 left"),
        ([a, 7], "'name'"),
    ]:
        assert cause in answer(server, route, {"inputs": wrong}, 400)["error"]
    answer(server, route, b"[" * 100_000, 400)
    answer(server, "/v2/models/minus/versions/2", None, 404)


def test_a_raw_request_is_the_only_input(serve, difference, tmp_path):
    builder = besra.ModelBuilder()
    builder.add_input("x", "float32", [-1, -1, 2])
    builder.add_node("Neg", ["x"], ["y"])
    builder.add_output("y", "float32", [-1, -1, 2])
    besra.write_engine(tmp_path / "one.besra", builder.build())
    besra.write_engine(tmp_path / "two.besra", difference)
    server = serve(tmp_path / "one.besra", tmp_path / "two.besra")
    x, length = np.float32([1, 2, 3, 4, 5, 6]), "Inference-Header-Content-Length"

    response = ask(server, "/v2/models/one/infer", x.tobytes(), {length: 0})
    end = int(response.getheader(length))
    assert json.loads(response.body[:end])["outputs"][0]["shape"] == [1, 3, 2]
    assert response.body[end:] == (-x).tobytes()
    for name, body, cause in [("one", x[:5], b"must be 16"), ("two", x, b"one input")]:
        response = ask(server, f"/v2/models/{name}/infer", body.tobytes(), {length: 0})
        assert response.status == 400 and cause in response.body


def test_a_token_guards_all_but_health_and_the_page(serve, model, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    server = serve(model, "--token-file", tmp_path / "token")
    for path in ("/", "/v2/health/live", "/v2/health/ready"):
        assert ask(server, path).status == 200
    for path in ("/v2", "/metrics", "/v2/models", "/v2/models/cells", DETECT):
        for given in ("", "Bearer ", "Bearer sesam", "Bearer sesamE", "Basic sesame"):
            assert ask(server, path, headers={"Authorization": given}).status == 401
    assert ask(server, "/v2", headers={"Authorization": "bearer sesame"}).status == 200


def test_past_its_limits_it_refuses_and_recovers(serve, model, picture, tmp_path):
    body, server = png(tmp_path, picture), serve(model, "--body-limit-mib", 1, "--queue-limit", 2)
    assert ask(server, DETECT, bytes(2**20 + 1)).status == 413
    assert ask(server, DETECT, iter([bytes(2**19)] * 3)).status == 413
    waiting = [half_sent(server, body) for _ in range(2)]
    wait_for_metric(server, "besra_requests_in_flight 2")
    refused = ask(server, DETECT, body)
    assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
    assert ask(server, "/v2/health/ready").status == 200
    for connection in waiting:
        connection.close()
    wait_for_metric(server, "besra_requests_in_flight 0")
    answer(server, DETECT, body)


def test_a_stop_loses_no_accepted_request(serve, model, picture, tmp_path):
    body, server = png(tmp_path, picture), serve(model)
    waiting = [half_sent(server, body) for _ in range(20)]
    wait_for_metric(server, "besra_requests_in_flight 20")
    server.send_signal(signal.SIGTERM)
    assert "stopping after 20" in server.stderr.readline()
    with pytest.raises(ConnectionError):
        ask(server, DETECT, body)
    for connection in waiting:
        connection.send(body[-1:])
        assert len(json.load(connection.getresponse())["detections"]) == 2
    assert server.wait(30) == 0


def test_what_cannot_be_served_is_said_at_the_start(program, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, status, cause in [
            (["--port", str(taken.getsockname()[1])], 1, "already in use"),
            ([model], 2, "both be named 'cells'"),
            (["--classes", "5"], 2, "no class 5"),
            (["--token-file", ""], 2, "empty"),
        ]:
            command = [program, "serve", model, *flags]
            done = subprocess.run(command, capture_output=True, text=True, timeout=60)
            assert done.returncode == status and cause in done.stderr
