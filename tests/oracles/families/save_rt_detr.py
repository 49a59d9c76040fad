"""Stores tiny checkpoints of RT-DETR, D-FINE, DEIMv2, LW-DETR and RF-DETR, with their results.

Needs torch, torchvision and transformers. Run it under version 4 and under version 5.
"""

import copy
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
from torch import nn

Settings = dict[str, Any]

THRESHOLD = 0.5
RESNET: Settings = {
    "model_type": "rt_detr_resnet",
    "embedding_size": 16,
    "hidden_sizes": [24, 32, 40, 48],
    "depths": [1, 2, 1, 1],
    "out_indices": [2, 3, 4],
}
BASIC_RESNET = RESNET | {"layer_type": "basic", "hidden_sizes": [16, 20, 24, 28]}
HGNET: Settings = {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 12, 16],
    "stage_in_channels": [16, 20, 24, 32],
    "stage_mid_channels": [8, 8, 12, 12],
    "stage_out_channels": [20, 24, 32, 40],
    "hidden_sizes": [20, 24, 32, 40],
    "depths": [1, 1, 1, 1],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [1, 2, 2, 1],
    "stage_downsample": [False, True, True, True],
    "stage_light_block": [False, False, True, True],
    "stage_kernel_size": [3, 3, 5, 5],
    "out_indices": [2, 3, 4],
}
DINOV3: Settings = {
    "model_type": "dinov3_vit",
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "out_indices": [1, 2, 3],
}
WINDOWED: Settings = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 4,
    "mlp_ratio": 2,
    "patch_size": 8,
}
REAL_TIME: Settings = {
    "num_labels": 5,
    "num_queries": 16,
    "encoder_hidden_dim": 16,
    "encoder_ffn_dim": 24,
    "encoder_attention_heads": 2,
    "d_model": 16,
    "decoder_in_channels": [16, 16, 16],
    "decoder_ffn_dim": 20,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
}
LIGHT: Settings = {
    "num_labels": 5,
    "num_queries": 12,
    "group_detr": 2,
    "d_model": 32,
    "c2f_num_blocks": 2,
    "decoder_ffn_dim": 24,
    "decoder_layers": 2,
    "decoder_n_points": 2,
    "decoder_self_attention_heads": 2,
    "decoder_cross_attention_heads": 4,
}


def seed(model: Any, run: Callable[[], Any]) -> list[nn.Module]:
    """Gives the class layers. Boxes move by moderate steps, so that they stay in the picture."""
    constants = {
        name: tensor.clone()
        for name, tensor in model.state_dict().items()
        if name.endswith(("points_scale", ".up", ".reg_scale"))
    }
    classes, boxes = [], []
    for name, layer in model.named_modules():
        if not isinstance(layer, nn.Linear):
            continue
        if "class_embed" in name and "enc_out" not in name:
            classes.append(layer)
        elif "bbox" in name and layer.out_features == 4:
            boxes.append(layer)

    def run_with_constants() -> Any:
        model.load_state_dict(constants, strict=False)
        for name, table in model.named_parameters():
            if "reference_point_embed" in name:
                table.clamp_(-0.2, 0.2)
        return run()

    checkpoints.seed(model, run_with_constants, dict.fromkeys(classes, (-1.0, 1.0)))
    for layer in boxes:
        layer.weight *= 0.25
    scales = [scale for name, scale in model.named_parameters() if name.endswith("lab.scale")]
    for scale in scales[1::4]:  # Training may leave some of HGNetV2's negative.
        scale.neg_()
    return classes


def with_masks(processor: Any, outputs: Any, size: tuple[int, ...]) -> list[cases.Detection]:
    """Each segment, with the box of the detection that has its score."""
    boxes = processor.post_process_object_detection(outputs, target_sizes=[size])[0]
    result = processor.post_process_instance_segmentation(
        outputs, target_sizes=[size], return_binary_maps=True
    )[0]
    found = []
    for segment, mask in zip(result["segments_info"], result["segmentation"], strict=True):
        box = boxes["boxes"][(boxes["scores"] - segment["score"]).abs().argmin()]
        [detection] = cases.detections([box], [segment["score"]], [segment["label_id"]])
        found.append(detection | {"mask": cases.run_lengths(mask.numpy())})
    return found


def save(
    folder: Path,
    name: str,
    settings: Settings,
    size: tuple[int, int],
    images: Settings | None = None,
    task: str = "ObjectDetection",
    bare_size: tuple[int, int] | None = None,
    **saving: Any,
) -> None:
    """`size` is the processor's height and width, and `bare_size` that of the bare outputs."""
    torch.manual_seed(0)
    model = getattr(hf, f"{name}For{task}")(getattr(hf, f"{name}Config")(**copy.deepcopy(settings)))
    kind = {"RfDetr": "RfDetr", "LwDetr": "DeformableDetr"}.get(name, "RTDetr")
    sides = {"size": {"height": size[0], "width": size[1]}}
    # Version 5 can resize with Pillow or with torchvision. Some levels differ by one,
    # which is enough for an untrained model to choose other queries. Besra's are Pillow's.
    suffix = "Pil" if VERSION > 4 and kind == "RTDetr" else ""
    processor = getattr(hf, f"{kind}ImageProcessor{suffix}")(**sides | (images or {}))
    processor.save_pretrained(folder)
    pixels = cases.picture()
    inputs = processor(Image.fromarray(pixels), return_tensors="pt")

    def predict(detector: Any) -> list[cases.Detection]:
        outputs = detector(**inputs)
        if task == "InstanceSegmentation":
            return with_masks(processor, outputs, pixels.shape[:2])
        found = processor.post_process_object_detection(outputs, target_sizes=[pixels.shape[:2]])[0]
        return cases.detections(found["boxes"], found["scores"], found["labels"])

    aim(seed(model, lambda: model(**inputs)), lambda: len(predict(model)), wanted=8)
    if settings.get("share_bbox_head"):
        # Transformers saves a shared head under a name from which it does not load it again.
        model.save_pretrained(folder, **saving)
    else:
        model = checkpoints.reloaded(model, folder, **saving)
    bare = checkpoints.bare_outputs(model, *bare_size) if bare_size else None
    checkpoints.store(folder, pixels, predict(model), THRESHOLD, bare=bare)


def makers() -> dict[str, Callable[[Path], None]]:
    def case(name: str, settings: Settings, **options: Any) -> Callable[[Path], None]:
        sizes = {"size": (128, 128), "bare_size": (96, 160)}
        return partial(save, name=name, settings=settings, **sizes | options)

    r50 = REAL_TIME | {"backbone_config": RESNET, "encoder_in_channels": [32, 40, 48]}
    r18 = REAL_TIME | {"backbone_config": BASIC_RESNET, "encoder_in_channels": [20, 24, 28]}
    r18 |= {"hidden_expansion": 0.5}
    wide = {"encoder_hidden_dim": 24, "decoder_in_channels": [24, 24, 24]}
    fine = REAL_TIME | {"backbone_config": HGNET, "encoder_in_channels": [24, 32, 40]}
    fine |= {"depth_mult": 0.34, "max_num_bins": 8, "lqe_hidden_dim": 12}
    large = {"decoder_n_points": [3, 6, 3], "reg_scale": 8.0, "decoder_layers": 3}
    affine = HGNET | {"use_learnable_affine_block": True}
    nano = fine | {
        "backbone_config": affine | {"out_indices": [3, 4]},
        "encoder_in_channels": [32, 40],
        "feat_strides": [16, 32],
        "encode_proj_layers": [1],
        "decoder_in_channels": [16, 16],
        "num_feature_levels": 2,
        "decoder_n_points": [6, 6],
    }
    both = {
        "rt-detr": case("RTDetr", r50),
        "rt-detr-v2": case("RTDetrV2", r18 | {"decoder_offset_scale": 0.8, "decoder_layers": 3}),
        "d-fine": case("DFine", fine | wide | large | {"depth_mult": 0.67}, size=(160, 96)),
    }
    if VERSION == 4:
        return both

    renamed = {"save_original_format": False}
    unusual = {"normalize_before": True, "num_feature_levels": 4}
    unusual |= {"batch_norm_eps": 0.1, "layer_norm_eps": 0.1}
    three_stages = {key: value[:3] for key, value in HGNET.items() if isinstance(value, list)}
    lite = nano | {
        "backbone_config": affine | three_stages | {"out_indices": [3]},
        "encoder_type": "lite",
        "encoder_in_channels": [32],
        "encoder_layers": 0,
        "use_gateway": False,
        "share_bbox_head": True,
        "decoder_n_points": [4, 2],
    }
    adapted = fine | {"spatial_tuning_adapter_inplanes": 6, "encoder_has_trailing_conv": False}
    gated = {"num_register_tokens": 2, "key_bias": True, "use_gated_mlp": True}
    normalized = {"do_normalize": True}
    dinov2 = WINDOWED | {"model_type": "rf_detr_dinov2", "image_size": 80, "num_windows": 2}
    roboflow = LIGHT | {"backbone_config": dinov2 | {"out_features": ["stage1", "stage3"]}}
    segmenting = LIGHT | {"backbone_config": dinov2 | {"out_features": ["stage2", "stage4"]}}
    padded = {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 80, "width": 80}}
    vit = WINDOWED | {"model_type": "lw_detr_vit", "image_size": 64, "pretrain_image_size": 40}
    vit |= {"num_windows": 4, "window_block_indices": [0, 2], "out_indices": [2, 4]}
    light = LIGHT | {"backbone_config": vit, "projector_scale_factors": [1.0]}
    small = {"size": (96, 96), "bare_size": (64, 96)}
    masks = {"task": "InstanceSegmentation", "size": (80, 80), "bare_size": None}
    return both | {
        # At 800 pixels, some anchors lie exactly on the limit of those that count.
        "rt-detr-unusual": case("RTDetr", r18 | unusual, bare_size=(32, 800), **renamed),
        "rt-detr-v2-discrete": case("RTDetrV2", r50 | wide | {"decoder_method": "discrete"}),
        # With four classes, logits and boxes have one shape.
        "d-fine-nano": case("DFine", nano | {"hidden_expansion": 0.84, "num_labels": 4}, **renamed),
        "deimv2": case(
            "Deimv2", nano | {"decoder_activation_function": "silu", "eval_size": [128, 128]}
        ),
        "deimv2-lite": case("Deimv2", lite),
        "deimv2-dinov3": case(
            "Deimv2",
            adapted | {"backbone_config": DINOV3 | gated | {"hidden_act": "silu"}},
            images=normalized,
        ),
        "deimv2-vit-tiny": case(
            "Deimv2",
            adapted | {"backbone_config": DINOV3 | {"apply_layernorm": False}},
            images=normalized,
            **renamed,
        ),
        "rf-detr": case("RfDetr", roboflow | {"num_labels": 4}, **small),
        "rf-detr-padded": case("RfDetr", roboflow, images=padded, bare_size=None),
        "rf-detr-masks": case("RfDetr", segmenting | {"intermediate_size": 24}, **masks),
        "rf-detr-masks-renamed": case(
            "RfDetr",
            segmenting | {"intermediate_size": 24, "decoder_layers": 1},
            **masks,
            **renamed,
        ),
        "lw-detr": case("LwDetr", light, **small),
        "lw-detr-large": case(
            "LwDetr", light | {"projector_scale_factors": [2.0, 0.5]}, **small, **renamed
        ),
    }


if __name__ == "__main__":
    checkpoints.main(makers())
