"""Exports tiny transformer blocks in many spellings, with their framework's results.

    python tests/oracles/attention.py [--keep FOLDER] [NAME...]

Writes tests/attention/spellings.tar.xz, which holds a folder for each case, laid out as ONNX's node
cases are. It needs torch, torchvision, timm, transformers, ultralytics, onnxscript and onnxruntime.
"""

import argparse
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

ARCHIVE = Path(__file__).parents[1] / "attention/spellings.tar.xz"
WIDTH = 16


class Call(nn.Module):
    """Calls `function` with a module and the inputs."""

    def __init__(self, inner: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(self.inner, *inputs)


@dataclass
class Case:
    module: nn.Module
    inputs: tuple[Tensor, ...]
    dynamo: bool = False
    opset: int = 18


def tokens(batch: int = 2, count: int = 6) -> Tensor:
    return torch.randn(batch, count, WIDTH)


def padding(batch: int = 2, count: int = 6) -> Tensor:
    """True for the last key of the first sequence, the last two of the second, and so on."""
    return torch.arange(count) >= count - 1 - torch.arange(batch)[:, None]


def multi_head(batch_first: bool, **options: Any) -> Case:
    module = nn.MultiheadAttention(WIDTH, 2, batch_first=batch_first)
    x = tokens() if batch_first else tokens().transpose(0, 1).contiguous()

    def attend(m: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        return x + m(x, x, x, key_padding_mask=mask, need_weights=not batch_first)[0]

    return Case(Call(module, attend), (x, padding()), **options)


def grouped_causal(**options: Any) -> Case:
    def attend(m: nn.Module, x: Tensor) -> Tensor:
        q, k, v = (m[i](x).unflatten(2, (-1, 4)).transpose(1, 2) for i in range(3))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return m[3](y.transpose(1, 2).flatten(2))

    layers = nn.ModuleList(nn.Linear(WIDTH, width) for width in (WIDTH, 8, 8, WIDTH))
    return Case(Call(layers, attend), (tokens(),), **options)


def einsum() -> Case:
    def attend(m: nn.Module, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = m[0](x).unflatten(2, (2, 3, -1)).unbind(3)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k).masked_fill(mask[:, None, None], -1e9)
        return m[1](torch.einsum("bhqk,bkhd->bqhd", (scores / 3).softmax(-1), v).flatten(2))

    layers = nn.ModuleList([nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)])
    return Case(Call(layers, attend), (tokens(), padding()))


def transformers_model(name: str, attention: str, settings: dict[str, Any], **options: Any) -> Case:
    import transformers

    small = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind = getattr(transformers, name)
    config = kind.config_class(
        **small, intermediate_size=WIDTH, attn_implementation=attention, **settings
    )
    if "vocab_size" in settings:
        inputs: tuple[Tensor, ...] = (torch.randint(8, (2, 6)), (~padding()).long())
    else:
        inputs = (torch.randn(2, 3, 8, 8),)
    return Case(Call(kind(config), lambda m, *x: m(*x).last_hidden_state), inputs, **options)


def swin(version: int, side: int, **options: Any) -> Case:
    from torchvision.models import swin_transformer

    kind = {1: swin_transformer.SwinTransformerBlock, 2: swin_transformer.SwinTransformerBlockV2}
    block = kind[version](WIDTH, 2, [4, 4], [2, 2], mlp_ratio=1)
    return Case(block, (torch.randn(2, side, 8, WIDTH),), **options)


def timm_block(name: str) -> Case:
    from timm.layers import RotaryEmbeddingCat
    from timm.models import eva, swin_transformer, vision_transformer, vision_transformer_sam

    if name == "vit":
        block = vision_transformer.Block(WIDTH, 2, 1, qkv_bias=True, qk_norm=True, init_values=1)
        return Case(Call(block, lambda m, x: m(x)), (tokens(),))
    if name == "eva":
        table = RotaryEmbeddingCat(WIDTH // 2, in_pixels=False, feat_shape=[2, 3]).get_embed()
        block = eva.EvaBlock(WIDTH, 2, mlp_ratio=1)
        return Case(Call(block, lambda m, x: m(x, rope=table)), (tokens(2, 7),))
    if name == "sam":
        block = vision_transformer_sam.Block(WIDTH, 2, 1, use_rel_pos=True, input_size=(3, 4))
        return Case(block, (torch.randn(2, 3, 4, WIDTH),))
    block = swin_transformer.SwinTransformerBlock(
        WIDTH, (8, 8), 2, window_size=4, shift_size=2, mlp_ratio=1
    )
    return Case(block, (torch.randn(1, 8, 8, WIDTH),))


def ultralytics_block(name: str) -> Case:
    from ultralytics.nn.modules import block, transformer

    if name == "deformable":
        module = transformer.MSDeformAttn(WIDTH, n_levels=2, n_heads=2, n_points=3)
        inputs = (tokens(), torch.rand(2, 6, 1, 4), tokens(2, 16))
        return Case(Call(module, lambda m, *x: m(*x, [[3, 4], [2, 2]])), inputs)
    module = block.Attention(WIDTH, 2) if name == "psa" else block.AAttn(WIDTH, 2, area=2)
    return Case(module, (torch.randn(2, WIDTH, 4, 3),))


PICTURE = {"image_size": 8, "patch_size": 4}
TEXT = {"vocab_size": 8, "max_position_embeddings": 8}
CASES: dict[str, Callable[[], Case]] = {
    "mha-batch-first": lambda: multi_head(True),
    "mha-batch-first-dynamo": lambda: multi_head(True, dynamo=True),
    "mha-sequence-first": lambda: multi_head(False),
    "grouped-causal-dynamo": lambda: grouped_causal(dynamo=True),
    "grouped-causal-opset-23": lambda: grouped_causal(dynamo=True, opset=23),
    "einsum": einsum,
    "bert": lambda: transformers_model("BertModel", "sdpa", TEXT),
    "bert-eager-dynamo": lambda: transformers_model("BertModel", "eager", TEXT, dynamo=True),
    "clip": lambda: transformers_model("CLIPVisionModel", "eager", PICTURE),
    "vit-dynamo": lambda: transformers_model("ViTModel", "sdpa", PICTURE, dynamo=True),
    "vit-opset-23": lambda: transformers_model("ViTModel", "sdpa", PICTURE, dynamo=True, opset=23),
    "dinov3": lambda: transformers_model("DINOv3ViTModel", "sdpa", PICTURE, dynamo=True),
    "swin": lambda: swin(1, 12),
    "swin-padded-dynamo": lambda: swin(1, 7, dynamo=True),
    "swin-v2": lambda: swin(2, 8),
    "timm-vit": lambda: timm_block("vit"),
    "timm-eva": lambda: timm_block("eva"),
    "timm-sam": lambda: timm_block("sam"),
    "timm-swin": lambda: timm_block("swin"),
    "ultralytics-psa": lambda: ultralytics_block("psa"),
    "ultralytics-area": lambda: ultralytics_block("area"),
    "ultralytics-deformable": lambda: ultralytics_block("deformable"),
}


def save_case(
    folder: Path, model: onnx.ModelProto, inputs: Sequence[np.ndarray], output: np.ndarray
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for node in model.graph.node:  # They hold the paths of Python's files.
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    model.graph.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    onnx.save(model, folder / "model.onnx")
    for index, value in enumerate(inputs):
        onnx.save_tensor(numpy_helper.from_array(value), folder / f"input_{index}.pb")
    onnx.save_tensor(numpy_helper.from_array(output), folder / "output_0.pb")


def export_case(folder: Path, case: Case) -> None:
    module = case.module.eval()
    for parameter in module.parameters():  # Few levels, so that they compress.
        parameter.data = torch.randint(-7, 8, parameter.shape) / 16
    with tempfile.TemporaryDirectory() as temporary:
        path = f"{temporary}/model.onnx"
        torch.onnx.export(
            module, case.inputs, path, dynamo=case.dynamo, opset_version=case.opset, verbose=False
        )
        model = onnx.load(path)
    output = module(*case.inputs).detach().numpy()
    save_case(folder, model, [x.numpy() for x in case.inputs], output)


def onnx_runtime_case(folder: Path) -> None:
    """The operators that ONNX Runtime's optimiser, and so Optimum's, leaves in a transformer."""
    shapes = {"w": (WIDTH, 3 * WIDTH), "b": (3 * WIDTH,), "bias": (1, 2, 6, 6), "c": (WIDTH,)}
    weights = [numpy_helper.from_array(torch.randn(s).numpy() / 4, n) for n, s in shapes.items()]
    inputs = {
        "x": tokens().numpy(),
        "mask": (~padding()).int().numpy(),
        "lengths": np.array([4, 6], np.int32),
    }
    layers = [
        ("Attention", ["x", "w", "b", "lengths", "", "bias"], "a", {"num_heads": 2}),
        ("SkipLayerNormalization", ["a", "x", "c", "c", "c"], "n", {"epsilon": 1e-5}),
        ("MultiHeadAttention", ["x", "n", "a", "b", "mask", "bias"], "y", {"num_heads": 2}),
    ]
    graph = helper.make_graph(
        [helper.make_node(t, i, [o], domain="com.microsoft", **a) for t, i, o, a in layers],
        "block",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in inputs.items()
        ],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, inputs["x"].shape)],
        weights,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    output = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]
    save_case(folder, model, list(inputs.values()), output)


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="write the cases here too, beside earlier ones")
    parser.add_argument("names", nargs="*", help="with --keep, make only these again")
    arguments = parser.parse_args()
    if arguments.names and not arguments.keep:
        parser.error("names need --keep")
    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.keep or Path(temporary)
        for name in arguments.names or [*CASES, "onnx-runtime"]:
            torch.manual_seed(0)
            if name == "onnx-runtime":
                onnx_runtime_case(root / name)
            else:
                export_case(root / name, CASES[name]())
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for folder in sorted(root.iterdir()):
                archive.add(folder, folder.name, filter=without_owner)


if __name__ == "__main__":
    main()
