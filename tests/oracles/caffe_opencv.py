"""Compares Besra with OpenCV 4's Caffe reader: python caffe_opencv.py [PROTOTXT CAFFEMODEL]...

Checks each kind of layer with seeded blobs, a seeded SSD, and then the given models.
"""
# ruff: noqa: E501

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from bare_run import compare, finish, run

RNG = np.random.default_rng(1)
SHAPE = (1, 4, 11, 14)
# A type, its parameters, its blobs' shapes, and how many times it reads the input.
LAYERS = [
    ("Convolution", "convolution_param { num_output: 6 kernel_h: 3 kernel_w: 1 pad_h: 2 pad_w: 0 group: 2 }", [(6, 2, 3, 1), (6,)], 1),
    ("Convolution", "convolution_param { num_output: 2 kernel_size: 3 dilation: 2 stride: 2 }", [(2, 4, 3, 3), (2,)], 1),
    ("Deconvolution", "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }", [(4, 3, 4, 4), (6,)], 1),
    ("InnerProduct", "inner_product_param { num_output: 5 }", [(5, 616), (5,)], 1),
    ("BatchNorm", "batch_norm_param { eps: 0.1 }", [(4,), (4,), (1,)], 1),
    ("Scale", "scale_param { bias_term: true }", [(4,), (4,)], 1),
    ("PReLU", "", [(4,)], 1),
    ("Normalize", "norm_param { across_spatial: false channel_shared: false }", [(4,)], 1),
    ("Normalize", "", [(1,)], 1),
    ("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", [], 1),
    ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", [], 1),
    ("Pooling", "pooling_param { kernel_size: 2 stride: 2 pad: 1 }", [], 1),
    ("Pooling", "pooling_param { pool: AVE global_pooling: true }", [], 1),
    ("LRN", "lrn_param { local_size: 3 alpha: 0.5 }", [], 1),
    ("LRN", "lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }", [], 1),
    ("ReLU", "relu_param { negative_slope: 0.1 }", [], 1),
    ("Power", "power_param { power: 2 scale: 3 shift: 1 }", [], 1),
    ("Exp", "exp_param { base: 2 scale: 3 shift: 1 }", [], 1),
    ("Eltwise", "eltwise_param { coeff: 2 coeff: -0.5 }", [], 2),
    ("Eltwise", "eltwise_param { operation: PROD }", [], 2),
    ("Concat", "concat_param { axis: 2 }", [], 2),
    ("Flatten", "flatten_param { axis: 1 end_axis: 2 }", [], 1),
    ("Reshape", "reshape_param { shape { dim: 2 dim: -1 } axis: 1 num_axes: 2 }", [], 1),
    ("Permute", "permute_param { order: [0, 3, 1, 2] }", [], 1),
    ("ShuffleChannel", "shuffle_channel_param { group: 2 }", [], 1),
    *[(name, "", [], 1) for name in ["AbsVal", "BNLL", "ELU", "Sigmoid", "Softmax", "TanH"]],
]  # fmt: skip
SSD = """
layer { name: "loc" type: "Convolution" bottom: "data" top: "loc"
        convolution_param { num_output: 24 kernel_size: 3 stride: 3 } }
layer { name: "conf" type: "Convolution" bottom: "data" top: "conf"
        convolution_param { num_output: 18 kernel_size: 3 stride: 3 } }
layer { name: "priors" type: "PriorBox" bottom: "loc" bottom: "data" top: "priors"
        prior_box_param { min_size: 3 max_size: 6 aspect_ratio: 2 aspect_ratio: 3 clip: true
                          variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2 } }
layer { name: "a" type: "Permute" bottom: "loc" top: "a" permute_param { order: [0, 2, 3, 1] } }
layer { name: "b" type: "Flatten" bottom: "a" top: "b" }
layer { name: "c" type: "Permute" bottom: "conf" top: "c" permute_param { order: [0, 2, 3, 1] } }
layer { name: "d" type: "Reshape" bottom: "c" top: "d" reshape_param { shape { dim: [0, -1, 3] } } }
layer { name: "e" type: "Softmax" bottom: "d" top: "e" softmax_param { axis: 2 } }
layer { name: "f" type: "Flatten" bottom: "e" top: "f" }
layer { name: "y" type: "DetectionOutput" bottom: "b" bottom: "f" bottom: "priors" top: "y"
        detection_output_param { num_classes: 3 background_label_id: 0 share_location: true
          nms_param { nms_threshold: 0.45 } code_type: CODING keep_top_k: 30
          confidence_threshold: 0.3 } }
"""


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return varint(8 * number + 2) + varint(len(content)) + content


def seeded_layer(name, shapes):
    content = field(1, name.encode())
    for shape in shapes:
        values = RNG.uniform(0.1, 1, shape).astype(np.float32)
        content += field(
            7, field(7, field(1, b"".join(map(varint, shape)))) + field(5, values.tobytes())
        )
    return field(100, content)


def check(name, prototxt, caffemodel, shape):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.prototxt").write_text(prototxt)
        Path(folder, "m.caffemodel").write_bytes(caffemodel)
        net = cv2.dnn.readNetFromCaffe(f"{folder}/m.prototxt", f"{folder}/m.caffemodel")
        x = RNG.uniform(-1, 1, shape).astype(np.float32)
        actual = list(run(f"{folder}/m.prototxt", x).values())
    net.setInput(x)
    for ours, theirs in zip(actual, net.forward(net.getUnconnectedOutLayersNames()), strict=True):
        if "DetectionOutput" in prototxt:
            # OpenCV lists the rows by class, and pads them.
            rows = theirs[0, 0][theirs[0, 0, :, 2] > 0]
            theirs = rows[np.argsort(-rows[:, 2], kind="stable")][None, None]
        compare(name, ours, theirs)


def main():
    header = 'input: "data" ' + " ".join(f"input_dim: {extent}" for extent in SHAPE)
    for kind, parameters, shapes, reads in LAYERS:
        bottoms = 'bottom: "data" ' * reads
        text = f'{header}\nlayer {{ name: "y" type: "{kind}" {bottoms} top: "y" {parameters} }}'
        check(f"{kind} {parameters}", text, seeded_layer("y", shapes), SHAPE)
    for coding in ["CENTER_SIZE", "CORNER"]:
        blobs = seeded_layer("loc", [(24, 4, 3, 3), (24,)]) + seeded_layer(
            "conf", [(18, 4, 3, 3), (18,)]
        )
        check(f"SSD {coding}", header + SSD.replace("CODING", coding), blobs, SHAPE)
    for prototxt, caffemodel in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        text = Path(prototxt).read_text()
        shape = [int(rest.split()[0]) for rest in text.split("dim:")[1:5]]
        check(prototxt, text, Path(caffemodel).read_bytes(), shape)
    finish()


if __name__ == "__main__":
    main()
