"""Stores tiny checkpoints of OWL-ViT and OWLv2, with Transformers' results for a few prompts.

Needs torch, torchvision, scipy and transformers. Run it under version 4 and under version 5.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import cases
import checkpoints
import transformers as hf
from PIL import Image

PROMPTS = ["a dog", "Red car!", "the cat's toy", "café"]
MERGES = ["d o", "do g</w>", "c a", "ca r</w>", "t h", "th e</w>", "' s</w>"]
THRESHOLD = 0.1


def owl_tokenizer(folder: Path) -> Any:
    symbols = "!'acdefghorstyÃ©"
    tokens = [*symbols, *(symbol + "</w>" for symbol in symbols)]
    tokens += [merge.replace(" ", "") for merge in MERGES] + ["<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps(dict(zip(tokens, range(99), strict=False))))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))
    tokenizer = hf.AutoTokenizer.from_pretrained(
        folder, tokenizer_type="clip", pad_token="!", model_max_length=16
    )
    for name in ("vocab.json", "merges.txt"):  # Only what this version saves is to stay.
        (folder / name).unlink()
    tokenizer.init_kwargs.pop("name_or_path", None)
    return tokenizer


def save(folder: Path, name: str, side: int, patch: int, tall: bool = False, **vision: Any) -> None:
    tokenizer = owl_tokenizer(folder)
    images = getattr(hf, f"{name}ImageProcessor")(size={"height": side, "width": side})
    processor = getattr(hf, f"{name}Processor")(images, tokenizer)
    processor.save_pretrained(folder)
    tower = {"intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = getattr(hf, f"{name}Config")(
        text_config=tower | ends | {"hidden_size": 24, "vocab_size": len(tokenizer)},
        vision_config=tower | vision | {"hidden_size": 32, "image_size": side, "patch_size": patch},
        projection_dim=24,
    )
    model = getattr(hf, f"{name}ForObjectDetection")(config)
    pixels = cases.picture(187, 301) if tall else cases.picture()
    inputs = processor(text=[PROMPTS], images=Image.fromarray(pixels), return_tensors="pt")

    def predict(detector: Any) -> Any:
        return processor.post_process_grounded_object_detection(
            detector(**inputs), target_sizes=[pixels.shape[:2]]
        )[0]

    head = model.class_head
    heads = {head.logit_scale: (5.0, 1.0), head.logit_shift: (0.0, 0.1), head.dense0: (0.0, 1.0)}
    checkpoints.seed(model, lambda: model(**inputs), heads)
    cases.aim(lambda by: head.logit_shift.bias.add_(by / 4), lambda: len(predict(model)["scores"]))
    found = predict(checkpoints.reloaded(model, folder))
    if len(found["labels"].unique()) < 2:
        raise RuntimeError("one prompt wins everywhere, so the others would go unchecked")
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    checkpoints.store(folder, pixels, expected, THRESHOLD, [f"--prompt={p}" for p in PROMPTS])


if __name__ == "__main__":
    checkpoints.main(
        {
            "owl-vit": partial(save, name="OwlViT", side=128, patch=16),
            "owlv2": partial(save, name="Owlv2", side=96, patch=12, hidden_act="gelu"),
            "owlv2-enlarged": partial(save, name="Owlv2", side=336, patch=28, tall=True),
        }
    )
