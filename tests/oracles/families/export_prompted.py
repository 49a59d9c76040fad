"""Exports with a text input, tiny and with seeded weights. Each is made with other prompts than it
is tested with, and the oracle is its framework's own tokenizer, model and post-processing.

Needs torch, torchvision, transformers, ultralytics and onnx. grounding-dino-traced needs version 4
of Transformers, whose loop over a caption's phrases it unrolls.
"""

import json
import string
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import cases
import numpy as np
import torch
import transformers as hf
from export_ultralytics import BRANCHES, SIZE, detections_in, last_layers, narrow
from PIL import Image
from seeding import calibrate
from torch import Tensor, nn
from transformers.models.grounding_dino import modeling_grounding_dino as dino
from ultralytics import YOLOE, YOLOWorld

PROMPTS = ["a dog", "Red car", "the cat", "bird"]
EXAMPLE = ["a cup", "hat"]
WORDS = ["dog", "red", "car", "the", "cat", "bird", "person", "chair", "bottle", "sign", "tree"]
MASKS = "generate_masks_with_special_tokens_and_transfer_map"


class Call(nn.Module):
    """Any function of a model, as a module to export."""

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def export(
    path: Path, call: Call, inputs: dict[str, Tensor], outputs: Sequence[str], **axes: Any
) -> None:
    torch.onnx.export(
        call.eval(),
        tuple(inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes or None,
        opset_version=17,
        dynamo=False,
    )


def write_case(folder: Path, family: str, found: Any, threshold: float, **more: Any) -> None:
    cases.write_case(folder, cases.picture(), family, found, threshold)
    print("classes:", np.bincount([detection["class_id"] for detection in found]))
    path = folder / "expected.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prompts": PROMPTS} | more))


def clip_tokenizer(folder: Path, **settings: Any) -> Any:
    letters = ["!", *string.ascii_lowercase, *string.digits, *"\"',.<>?"]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters)]
    merges: dict[str, str] = {}
    for word in WORDS:
        parts = [*word[:-1], f"{word[-1]}</w>"]
        merges |= {
            "".join(parts[: i + 1]): f"{''.join(parts[:i])} {parts[i]}"
            for i in range(1, len(parts))
        }
    tokens += [*merges, "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges.values(), ""]))
    return hf.CLIPTokenizer.from_pretrained(folder, **settings)


def clip_text_config(tokenizer: Any, length: int) -> dict[str, int]:
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": length,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def quiet_common_tokens(model: nn.Module) -> None:
    """Or all prompts would have nearly one embedding."""
    for name, weights in model.named_parameters():
        if name.endswith("token_embedding.weight"):
            weights.data *= 50
            weights.data[-2:] *= 0.01


def owl(folder: Path, name: str, family: str) -> None:
    tokenizer = clip_tokenizer(folder, pad_token="!", model_max_length=16)
    images = getattr(hf, f"{name}ImageProcessor")(size={"height": 128, "width": 128})
    processor = getattr(hf, f"{name}Processor")(images, tokenizer)
    vision = {"image_size": 128, "patch_size": 16, "hidden_size": 32, "intermediate_size": 48}
    config = getattr(hf, f"{name}Config")(
        text_config=clip_text_config(tokenizer, 16),
        vision_config=vision | {"num_hidden_layers": 1, "num_attention_heads": 2},
        projection_dim=32,
    )
    torch.manual_seed(0)
    model = getattr(hf, f"{name}ForObjectDetection")(config)
    picture = Image.fromarray(cases.picture())
    inputs = processor(text=[PROMPTS], images=picture, return_tensors="pt")
    head = model.class_head
    quiet_common_tokens(model)
    heads = {head.logit_scale: (8.0, 0.5), head.logit_shift: (0.0, 0.05), head.dense0: (0.0, 1.0)}
    calibrate(model, lambda: model(**inputs), heads)

    def predict() -> Any:
        sizes = [(picture.height, picture.width)]
        return processor.post_process_grounded_object_detection(
            model(**inputs), target_sizes=sizes
        )[0]

    cases.aim(lambda by: head.logit_shift.bias.add_(by / 8), lambda: len(predict()["scores"]), 20)
    found = predict()
    write_case(
        folder, family, cases.detections(found["boxes"], found["scores"], found["labels"]), 0.1
    )
    images.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    config.save_pretrained(folder)
    # As Optimum exports them.
    outputs = ["logits", "pred_boxes", "text_embeds", "image_embeds"]
    example = processor(text=[EXAMPLE], images=picture, return_tensors="pt")
    text_axes = {0: "text_batch_size", 1: "sequence_length"}
    export(
        folder / "model.onnx",
        Call(model, lambda *given: tuple(map(model(*given).get, outputs))),
        {key: example[key] for key in ("input_ids", "pixel_values", "attention_mask")},
        outputs,
        input_ids=text_axes,
        attention_mask=text_axes,
        pixel_values={0: "image_batch_size", 1: "num_channels", 2: "height", 3: "width"},
    )


def bert_tokenizer(folder: Path) -> Any:
    """With the special tokens and the punctuation at BERT's ids, which the model knows."""
    tokens = [f"[unused{i}]" for i in range(1030)]
    known = {
        0: "[PAD]",
        100: "[UNK]",
        101: "[CLS]",
        102: "[SEP]",
        103: "[MASK]",
        1012: ".",
        1029: "?",
    }
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    for i, token in (known | dict(enumerate([*letters, *WORDS], 200))).items():
        tokens[i] = token
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    return hf.BertTokenizer.from_pretrained(folder)


def phrase_masks(ids: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    """Transformers' own has operators that ONNX lacks, so exporters write one such as this."""
    ends = ((ids == 101) | (ids == 102) | (ids == 1012) | (ids == 1029)).long()
    phrase = ends.cumsum(1) - ends
    same = phrase[:, :, None] == phrase[:, None, :]
    places = torch.arange(ids.shape[1])
    return same, (same & (places[None, :] < places[:, None])).long().sum(2)


def grounding_dino(folder: Path, form: str) -> None:
    tokenizer = bert_tokenizer(folder)
    # The original's exports come without a processor, and the picture is stretched to their size.
    size = (
        {"height": 128, "width": 160}
        if form == "original"
        else {"shortest_edge": 96, "longest_edge": 400}
    )
    images = hf.GroundingDinoImageProcessor(size=size)
    processor = hf.GroundingDinoProcessor(images, tokenizer)
    backbone = hf.SwinConfig(
        embed_dim=16, depths=[1, 1], num_heads=[1, 2], window_size=4, out_indices=[1, 2]
    )
    text = {"vocab_size": 1030, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = hf.GroundingDinoConfig(
        backbone_config=backbone,
        text_config={"model_type": "bert", "num_attention_heads": 2, "max_position_embeddings": 64}
        | text,
        num_queries=30,
        num_feature_levels=2,
        encoder_layers=1,
        decoder_layers=2,
        d_model=32,
        encoder_ffn_dim=64,
        decoder_ffn_dim=64,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        max_text_len=48,
        disable_custom_kernels=True,
    )
    torch.manual_seed(0)
    model = hf.GroundingDinoForObjectDetection(config)
    picture = Image.fromarray(cases.picture())
    inputs = processor(images=picture, text=PROMPTS, return_tensors="pt")
    for name, weights in model.named_parameters():
        if name.endswith(("vision_param", "text_param")):  # Or text and image would hardly mix.
            nn.init.constant_(weights, 0.3)
    calibrate(model, lambda: model(**inputs), {})
    model.model.decoder.layer_norm.weight *= 0.25
    ids = inputs["input_ids"][0]
    prompt_of = (ids == 1012).cumsum(0)
    is_word = (ids != 101) & (ids != 102) & (ids != 1012)

    def logits() -> Tensor:
        tokens = model(**inputs).logits[0, :, : len(ids)]
        return torch.stack(
            [tokens[:, is_word & (prompt_of == i)].amax(1) for i in range(len(PROMPTS))], 1
        )

    scores, classes = logits().sigmoid().max(1)
    sizes = [(picture.height, picture.width)]
    every = processor.post_process_grounded_object_detection(
        model(**inputs), ids[None], 0, target_sizes=sizes
    )
    kept = scores > 0.25
    found = cases.detections(every[0]["boxes"][kept], scores[kept], classes[kept])
    write_case(folder, "grounding-dino", found, 0.25)

    if form == "original":
        export_original(folder, model, inputs["pixel_values"], tokenizer)
        return
    images.save_pretrained(folder)
    config.save_pretrained(folder)
    words = EXAMPLE[:1] if form == "traced" else EXAMPLE
    example = processor(images=picture, text=words, return_tensors="pt")
    names = ["pixel_values", "input_ids", "token_type_ids", "attention_mask", "pixel_mask"]

    def run(*given: Tensor) -> tuple[Tensor, Tensor]:
        outputs = model(*given)
        return outputs.logits, outputs.pred_boxes

    with mock.patch.object(dino, MASKS, getattr(dino, MASKS) if form == "traced" else phrase_masks):
        export(
            folder / "model.onnx",
            Call(model, run),
            {name: example[name] for name in names},
            ["logits", "pred_boxes"],
            **{name: {0: "batch_size", 1: "sequence_length"} for name in names[1:4]},
        )


def export_original(folder: Path, model: Any, pixels: Tensor, tokenizer: Any) -> None:
    """With the inputs of the original repository's exports, and a fixed length as NVIDIA's have."""
    tokens = tokenizer("a cup.", padding="max_length", max_length=24, return_tensors="pt")
    same, positions = phrase_masks(tokens["input_ids"])

    def run(
        image: Tensor, ids: Tensor, mask: Tensor, places: Tensor, types: Tensor, pairs: Tensor
    ) -> Any:
        with mock.patch.object(dino, MASKS, return_value=(pairs, places)):
            outputs = model(image, ids, types, mask)
        return outputs.logits, outputs.pred_boxes

    inputs = {
        "img": pixels,
        "input_ids": tokens["input_ids"],
        "attention_mask": tokens["attention_mask"].bool(),
        "position_ids": positions,
        "token_type_ids": torch.zeros_like(positions),
        "text_token_mask": same,
    }
    export(folder / "model.onnx", Call(model, run), inputs, ["logits", "boxes"])


def clip_embeddings(folder: Path, as_onnx: bool) -> Tensor:
    """Writes a text encoder into `folder`, and gives its embeddings of the prompts."""
    tokenizer = clip_tokenizer(folder, model_max_length=77)
    config = hf.CLIPTextConfig(**clip_text_config(tokenizer, 77), projection_dim=512)
    torch.manual_seed(0)
    encoder = hf.CLIPTextModelWithProjection(config)
    tokens = tokenizer(PROMPTS, padding="max_length", return_tensors="pt")
    quiet_common_tokens(encoder)
    calibrate(encoder, lambda: encoder(**tokens), {})
    if as_onnx:  # As MobileCLIP's: no mask, and all 77 places.
        call = Call(encoder, lambda ids: encoder(ids).text_embeds)
        export(
            folder / "text_model.onnx", call, {"text": tokens["input_ids"][:1]}, ["text_features"]
        )
    else:
        encoder.save_pretrained(folder)
    return nn.functional.normalize(encoder(**tokens).text_embeds, dim=-1)[None]


def yolo(folder: Path, design: str, form: str) -> None:
    is_world = "world" in design
    embeddings = clip_embeddings(folder / "text", as_onnx=form != "fixed")
    kind: Any = YOLOWorld if is_world else YOLOE
    bgr = cases.picture()[..., ::-1].copy()
    arguments = {"imgsz": SIZE, "rect": False, "verbose": False}

    def run(model: Any, image: Tensor, text: Tensor) -> Any:
        model.model[-1].nc = text.shape[1]
        return model.predict(image, **{"txt_feats" if is_world else "tpe": text})

    def predict(detector: Any) -> Any:
        model = detector.model
        model.names = dict(enumerate(PROMPTS))
        model.model[-1].nc = len(PROMPTS)
        model.txt_feats = embeddings
        if not is_world:
            model.pe = model.model[-1].get_tpe(embeddings).detach()
        return detector.predict(bgr, **arguments)[0]

    detector = narrow(folder, kind, design)
    predict(detector)
    image = detector.predictor.preprocess([bgr]).clone()
    detector = narrow(folder, kind, design)  # A predictor fuses the layers of its model.
    model = detector.model
    head = model.model[-1]
    heads = dict.fromkeys(last_layers(head, "cv2"), BRANCHES["cv2"])
    heads |= dict.fromkeys(last_layers(head, "cv3"), (0.0, 1.0))
    if hasattr(head, "proto"):
        heads |= dict.fromkeys(last_layers(head, "cv5"), (2.0, 1.0))
    masks = getattr(head, "proto", nn.Identity())
    calibrate(model, lambda: run(model, image, embeddings), heads, keep=[head.dfl], smooth=[masks])

    for layer in last_layers(head, "cv2"):  # Boxes of a few cells, which lie within the picture.
        layer.bias -= torch.arange(head.reg_max).repeat(4) * 0.7

    def shift(by: float) -> None:
        for comparison in head.cv4:
            comparison.bias += by

    cases.aim(shift, lambda: int((first(run(model, image, embeddings))[0, 4:8] > 0.25).sum()), 30)
    head.export, head.format = True, "onnx"
    example = torch.randn(1, 6 if form == "fixed" else 2, 512)
    if form == "apart":  # As AILab-CVC's deployment code gives them: scores, and corners.

        def apart(*given: Tensor) -> tuple[Tensor, Tensor]:
            rows = run(model, *given).permute(0, 2, 1)
            centres, halves = rows[..., :2], rows[..., 2:4] / 2
            return rows[..., 4:], torch.cat([centres - halves, centres + halves], 2)

        inputs = {"images": image, "text_features": example}
        export(
            folder / "model.onnx",
            Call(model, apart),
            inputs,
            ["scores", "boxes"],
            text_features={1: "n"},
        )
    else:
        outputs = ["output0", "output1"][: 1 + hasattr(head, "proto")]
        axes = {"txt_feats": {1: "classes"}} if form == "free" else {}
        inputs = {"images": image, "txt_feats": torch.randn(1, 5, 512) if not is_world else example}
        export(folder / "model.onnx", Call(model, partial(run, model)), inputs, outputs, **axes)
    head.export = False
    write_case(folder, "yolov8", detections_in(predict(detector)), 0.25, text_model="text")


def first(outputs: Any) -> Tensor:
    return outputs if isinstance(outputs, Tensor) else first(outputs[0])


if __name__ == "__main__":
    cases.main(
        {
            "owl-vit": partial(owl, name="OwlViT", family="owl-vit"),
            "owlv2": partial(owl, name="Owlv2", family="owlv2"),
            "grounding-dino": partial(grounding_dino, form="own"),
            "grounding-dino-original": partial(grounding_dino, form="original"),
            "grounding-dino-traced": partial(grounding_dino, form="traced"),
            "yolo-world-fixed": partial(yolo, design="yolov8n-worldv2", form="fixed"),
            "yolo-world-free": partial(yolo, design="yolov8n-worldv2", form="free"),
            "yolo-world-apart": partial(yolo, design="yolov8n-worldv2", form="apart"),
            "yoloe-seg": partial(yolo, design="yoloe-v8n-seg", form="five"),
        }
    )
