"""The server, as NVIDIA's client and a browser see it."""

import shutil

import besra
import numpy as np
import pytest
import tritonclient.http as triton
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from test_server import ask, png
from tritonclient.utils import InferenceServerException

HTML = '<img src=x onerror="window.ran=1"><b>red</b>'


@pytest.mark.parametrize("binary", [True, False])
def test_tritonclient(serve, shared, binary):
    model = shared / "models/yolox-nano/yolox_nano.onnx"
    client = triton.InferenceServerClient(serve(model).address)
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("yolox_nano") and not client.is_model_ready("other")
    assert client.get_server_metadata()["name"] == "besra"
    metadata = client.get_model_metadata("yolox_nano", "1")
    (given,), (wanted,) = metadata["inputs"], metadata["outputs"]
    pixels = np.random.default_rng(0).uniform(0, 255, given["shape"]).astype(np.float32)
    tensor = triton.InferInput(given["name"], given["shape"], given["datatype"])
    tensor.set_data_from_numpy(pixels, binary)
    expected = besra.Session(model).run(pixels)[0]
    for outputs in (None, [triton.InferRequestedOutput(wanted["name"], binary)]):
        result = client.infer("yolox_nano", [tensor], outputs=outputs, request_id="x")
        assert np.array_equal(result.as_numpy(wanted["name"]), expected)
    with pytest.raises(InferenceServerException, match="no model 'other'"):
        client.infer("other", [tensor])


def test_the_page_shows_boxes_and_keeps_html_as_text(serve, model, picture, tmp_path):
    (tmp_path / "labels.txt").write_text(f"{HTML}\ngreen\n")
    (tmp_path / "token").write_text("sesame")
    engine = tmp_path / '<i>"odd"\\ #1?.besra'
    besra.write_engine(engine, model, labels=tmp_path / "labels.txt")
    server = serve(engine, "--token-file", tmp_path / "token")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://{server.address}/")
        page.get_by_label("Token").fill("sesame")
        page.get_by_label("Token").blur()
        expect(page.locator("option")).to_have_text(engine.stem)
        drop = """bytes => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "<u>a.png"));
            document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
        }"""
        page.evaluate(drop, list(png(tmp_path, picture)))
        expect(page.get_by_role("status")).to_have_text("2 found in <u>a.png")
        expect(page.locator("td:first-child")).to_have_text([HTML, "green"])
        assert page.locator("img, b, i, u").count() == 0
        pixels = "picture.getContext('2d').getImageData(0, 0, 300, 400).data"
        assert page.evaluate(pixels + ".some((value, i) => i % 4 == 2 && value > 200)")  # Blue.
        page.locator("#file").set_input_files(tmp_path / "token")
        expect(page.get_by_role("status")).to_contain_text("not a JPEG")

    text = ask(server, "/metrics", headers={"Authorization": "Bearer sesame"}).body.decode()
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    assert {s.labels["model"] for s in samples if s.labels} == {engine.stem}
