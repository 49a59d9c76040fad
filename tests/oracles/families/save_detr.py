"""Stores tiny checkpoints of the DETR family and of YOLOS, with Transformers' results.

Needs torch, torchvision, timm and transformers. Run it under version 4 and under version 5.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cases
import checkpoints
import torch
import transformers as hf
from checkpoints import VERSION
from PIL import Image
from seeding import aim

CLASSES = 6
THRESHOLD = 0.5
EDGES = {"shortest_edge": 100, "longest_edge": 1333}
PADDED = {
    "size": {"max_height": 160, "max_width": 160},
    "do_pad": True,
    "pad_size": {"height": 160, "width": 192},
}
SIZES = {
    "num_labels": CLASSES,
    "num_queries": 20,
    "d_model": 64,
    "encoder_layers": 2,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 48,
    "decoder_layers": 2,
    "decoder_attention_heads": 2,
    "decoder_ffn_dim": 40,
}


def save(
    folder: Path,
    model: Any,
    processor: Any,
    classes: Any,
    tall: bool = False,
    wanted: int = 10,
    **saving: Any,
) -> None:
    pixels = cases.picture(187, 301) if tall else cases.picture()
    processor.save_pretrained(folder)
    inputs = processor(Image.fromarray(pixels), return_tensors="pt")
    if isinstance(model, hf.YolosForObjectDetection):
        inputs.pop("pixel_mask", None)

    def predict(detector: Any) -> Any:
        outputs = detector(**inputs)
        return processor.post_process_object_detection(outputs, target_sizes=[pixels.shape[:2]])[0]

    # Cells that are nearly alike, or attention that is nearly even, would make all queries alike.
    names = r"\.(input_projection|query|key|([sc]a_)?[qk]_?(content_|pos_)?proj)$"
    sharp = {layer: (0.0, 1.4) for name, layer in model.named_modules() if re.search(names, name)}
    ends = [getattr(block, "bn3", block.bn2) for block in model.modules() if hasattr(block, "bn2")]
    checkpoints.seed(model, lambda: model(**inputs), sharp | {classes: (-1.0, 1.5)}, ends)
    background = CLASSES if classes.out_features > CLASSES else None
    if wanted > 0:
        aim([classes], lambda: len(predict(model)["scores"]), wanted, background)
    else:  # More pairs of query and class pass the threshold than the processor keeps.
        classes.bias += 2
    loaded = checkpoints.reloaded(model, folder, **saving)
    found = predict(loaded)
    expected = cases.detections(found["boxes"], found["scores"], found["labels"])
    # With padding the network takes a mask too, and only the detections are compared.
    is_padded = getattr(processor, "pad_size", None) is not None
    bare = None if is_padded or wanted == 0 else checkpoints.bare_outputs(loaded, 75, 106)
    checkpoints.store(folder, pixels, expected, THRESHOLD, bare=bare)


def own(config: Any) -> dict[str, Any]:
    """The settings for one of Transformers' own backbones."""
    older = {"use_timm_backbone": False, "backbone": None} if VERSION == 4 else {}
    return {"backbone_config": config, **older}


def res_net(stages: list[int], **settings: Any) -> dict[str, Any]:
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 24, 32, 48], "depths": [1, 2, 1, 1]}
    return own(hf.ResNetConfig(**sizes, out_indices=stages, **settings))


def with_backbone(
    folder: Path,
    name: str,
    settings: dict[str, Any],
    images: dict[str, Any] | None = None,
    **options: Any,
) -> None:
    untrained = {"use_pretrained_backbone": False} if VERSION == 4 else {}
    config = getattr(hf, f"{name}Config")(**SIZES | untrained | settings)
    model = getattr(hf, f"{name}ForObjectDetection")(config)
    if VERSION == 4 and settings.get("with_box_refine"):
        # It saves the heads that the decoder shares only when told which copy to leave out.
        copies = r"^model\.decoder\." if config.two_stage else "^"
        model._tied_weights_keys = [copies + "bbox_embed", r"^model\.decoder\.class_embed"]
    classes = getattr(model, "class_labels_classifier", None)
    classes = classes or model.class_embed[config.decoder_layers - 1]
    kind = getattr(hf, f"{name}ImageProcessor", hf.DetrImageProcessor)
    save(folder, model, kind(**images or {"size": EDGES}), classes, **options)


def yolos(folder: Path, settings: dict[str, Any], size: dict[str, int], **options: Any) -> None:
    config = hf.YolosConfig(
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=48,
        image_size=[96, 160],
        num_detection_tokens=20,
        num_labels=CLASSES,
        **settings,
    )
    model = hf.YolosForObjectDetection(config)
    classes = model.class_labels_classifier.layers[-1]
    save(folder, model, hf.YolosImageProcessor(size=size), classes, **options)


def makers() -> dict[str, Callable[[Path], None]]:
    def case(name: str, settings: dict[str, Any], **options: Any) -> Callable[[Path], None]:
        return partial(with_backbone, name=name, settings=settings, **options)

    detr, table = partial(case, "Detr"), partial(case, "TableTransformer")
    conditional, deformable = partial(case, "ConditionalDetr"), partial(case, "DeformableDetr")
    last, levels = res_net([4]), res_net([2, 3, 4], layer_type="basic")
    odd = res_net(
        [3], hidden_act="silu", downsample_in_first_stage=True, downsample_in_bottleneck=True
    )
    stages = {"depths": [2, 2, 1], "out_indices": [2, 3]}
    convnext = {"num_stages": 3, "hidden_sizes": [8, 16, 24], **stages}
    swin = hf.SwinConfig(embed_dim=8, num_heads=[1, 2, 4], window_size=5, **stages)
    refined = {"with_box_refine": True, "decoder_layers": 3}
    two_stage = {"with_box_refine": True, "two_stage": True, "two_stage_num_proposals": 24}
    unusual = {"position_embedding_type": "learned", "activation_function": "gelu"}
    plain = {"use_mid_position_embeddings": False, "qkv_bias": False, "hidden_act": "gelu_new"}
    # Version 5 writes the names of version 4, unless it is told not to.
    renamed = {"save_original_format": False} if VERSION > 4 else {}
    return {
        "detr-timm-dilated": detr({"backbone": "resnet26", "dilation": True}),
        "detr-unusual": detr(
            odd | unusual | {"auxiliary_loss": True}, dtype=torch.float32, **renamed
        ),
        "detr-convnext": detr(own(hf.ConvNextConfig(**convnext)), max_shard_size="100KB"),
        "table-transformer": table(
            {"backbone": "resnet18"}, images={"size": 120, "max_size": 150}, tall=True
        ),
        "conditional-detr": conditional(last, **renamed),
        "conditional-detr-padded": conditional(last | {"num_queries": 70}, images=PADDED, wanted=0),
        "deformable-detr": deformable(levels | {"encoder_n_points": 3}, wanted=15),
        "deformable-detr-refined": deformable(
            own(hf.ConvNextV2Config(**convnext)) | refined, **renamed
        ),
        "deformable-detr-two-stage": deformable(own(swin) | two_stage),
        "deformable-detr-padded": deformable(levels | two_stage, images=PADDED),
        "deformable-detr-one-scale": deformable(
            {"backbone": "resnet18", "dilation": True, "num_feature_levels": 1}
        ),
        "yolos": partial(yolos, settings={}, size=EDGES, wanted=6, dtype=torch.float16),
        "yolos-plain": partial(
            yolos, settings=plain, size=EDGES | {"longest_edge": 150}, tall=True, **renamed
        ),
    }


if __name__ == "__main__":
    checkpoints.main(makers())
