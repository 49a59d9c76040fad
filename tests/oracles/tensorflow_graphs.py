"""Compares Besra with TensorFlow: python tensorflow_graphs.py FOLDER

Checks a graph of many operations, and a small seeded SSD that the Object Detection API exports to
FOLDER, also with 8-bit weights. Needs tensorflow 1.15 (so Python 3.7), matplotlib, pycocotools and
tensorflow-object-detection-api.
"""

import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import tensorflow as tf
from bare_run import compare, finish, run
from google.protobuf import text_format
from object_detection.meta_architectures.ssd_meta_arch import SSDFeatureExtractor
from object_detection.protos import pipeline_pb2
from tensorflow.tools.graph_transforms import TransformGraph

OUTPUTS = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]
LAYERS = """conv_hyperparams {
  activation: RELU_6
  regularizer { l2_regularizer { weight: 0 } }
  initializer { variance_scaling_initializer { factor: 2 mode: FAN_IN } }
  batch_norm { scale: true center: true epsilon: 0.001 }
}"""
PIPELINE = f"""model {{ ssd {{
  num_classes: 3
  image_resizer {{ fixed_shape_resizer {{ height: 160 width: 192 }} }}
  feature_extractor {{ type: "small" {LAYERS} }}
  box_coder {{ faster_rcnn_box_coder {{ y_scale: 10 x_scale: 10 height_scale: 5 width_scale: 5 }} }}
  matcher {{ argmax_matcher {{}} }}
  similarity_calculator {{ iou_similarity {{}} }}
  anchor_generator {{ ssd_anchor_generator {{ aspect_ratios: [1, 2, 0.5] }} }}
  box_predictor {{ convolutional_box_predictor {{ kernel_size: 1 {LAYERS} }} }}
  loss {{
    classification_loss {{ weighted_sigmoid {{}} }}
    localization_loss {{ weighted_smooth_l1 {{}} }}
  }}
  post_processing {{
    batch_non_max_suppression {{
      score_threshold: 0.3 iou_threshold: 0.6 max_detections_per_class: 15 max_total_detections: 30
    }}
    score_converter: SIGMOID
  }}
}} }}"""


class Backbone(SSDFeatureExtractor):
    """Six maps from separable convolutions, one of them dilated."""

    def preprocess(self, images: Any) -> Any:
        return (2.0 / 255.0) * images - 1.0

    def extract_features(self, images: Any) -> Any:
        slim = tf.contrib.slim
        with slim.arg_scope(self._conv_hyperparams_fn()):
            maps = [slim.separable_conv2d(slim.conv2d(images, 8, 3, stride=4), 16, 3, 1, rate=2)]
            for _ in range(6):
                maps.append(slim.conv2d(maps[-1], 16, 3, stride=2))
        return maps[1:]


def export(folder: Path) -> None:
    # The API imports its stock backbones from a package that is not published.
    for name in ["nets", "nets.mobilenet", "nets.nasnet"]:
        sys.modules[name] = MagicMock()
    from object_detection import exporter
    from object_detection.builders import model_builder

    model_builder.SSD_FEATURE_EXTRACTOR_CLASS_MAP["small"] = Backbone
    pipeline = text_format.Parse(PIPELINE, pipeline_pb2.TrainEvalPipelineConfig())
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(1)
        model = model_builder.build(pipeline.model, is_training=False)
        model.predict(*model.preprocess(tf.zeros([1, 160, 192, 3])))
        tf.train.get_or_create_global_step()
        session.run(tf.global_variables_initializer())
        checkpoint = tf.train.Saver().save(session, str(folder / "seeded"))
    exporter.export_inference_graph("image_tensor", pipeline, checkpoint, str(folder))


def operations() -> tf.GraphDef:
    rng = np.random.RandomState(1)
    with tf.Graph().as_default() as graph:
        x = tf.placeholder(tf.float32, [None, 9, 12, 4], "image_tensor")

        def weights(*shape: int) -> Any:
            return tf.constant(rng.uniform(0.1, 1, shape), tf.float32)

        results = {
            "conv": tf.nn.conv2d(x, weights(3, 2, 4, 5), [1, 2, 2, 1], "SAME"),
            "atrous": tf.nn.atrous_conv2d(x, weights(3, 3, 4, 2), 2, "SAME"),
            "depthwise": tf.nn.depthwise_conv2d(x, weights(3, 3, 4, 2), [1, 1, 1, 1], "VALID"),
            "deconv": tf.nn.conv2d_transpose(x, weights(3, 4, 2, 4), [1, 18, 24, 2], 2, "SAME"),
            "wide": tf.nn.conv2d_transpose(x, weights(2, 2, 2, 4), [1, 19, 25, 2], 2, "VALID"),
            "pool": tf.nn.avg_pool(x, 3, 2, "SAME") + tf.nn.max_pool(x, 2, 2, "SAME"),
            "norm": tf.nn.fused_batch_norm(x, *[weights(4) for _ in range(4)], is_training=False)[
                0
            ],
            "lrn": tf.nn.lrn(x, 1, 2, 0.3, 0.7),
            "slices": x[:, ::-2, None, ..., -1],
            "slice": tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
            "split": tf.stack(tf.split(x, [1, -1, 1], 3)[::2] + tf.split(x, 4, 3), 1),
            "mirror": tf.pad(x, [[0, 0], [1, 2], [2, 0], [0, 0]], "REFLECT"),
            "blocks": tf.depth_to_space(x, 2),
            "best": tf.gather(weights(12), tf.nn.top_k(x, 2)[1]),
            "matmul": tf.matmul(x[0, 0], weights(3, 4), transpose_b=True),
            "mean": tf.nn.softmax(tf.reduce_mean(x, [1, 2])),
            "mod": x % 0.3 + x // 0.3,
            "where": tf.where(x[0, :, 0, 0] > 0, x[0], -x[0]),
            "fake": tf.fake_quant_with_min_max_args(x, -0.7, 0.9, narrow_range=True),
        }
        for resize in [tf.image.resize_bilinear, tf.image.resize_nearest_neighbor]:
            for corners, centres in [(False, False), (True, False), (False, True)]:
                y = resize(x, [13, 7], align_corners=corners, half_pixel_centers=centres)
                results[f"{resize.__name__}_{corners}_{centres}"] = y
        for name, value in results.items():
            tf.identity(value, f"out_{name}")
    outputs = [f"out_{name}" for name in results]
    return tf.graph_util.extract_sub_graph(graph.as_graph_def(), outputs)


def check(graph_def: tf.GraphDef, image: np.ndarray, path: Path) -> None:
    path.write_bytes(graph_def.SerializeToString())
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        for name, actual in run(path, image).items():
            compare(
                f"{path.stem} {name}", actual, session.run(f"{name}:0", {"image_tensor:0": image})
            )


def main() -> None:
    folder = Path(sys.argv[1])
    path = folder / "frozen_inference_graph.pb"
    if not path.exists():
        export(folder)
    rng = np.random.RandomState(0)
    check(
        operations(), rng.uniform(-1, 1, (1, 9, 12, 4)).astype(np.float32), folder / "operations.pb"
    )
    image = rng.randint(0, 256, (1, 200, 260, 3)).astype(np.uint8)
    frozen = tf.GraphDef.FromString(path.read_bytes())
    check(frozen, image, path)
    check(
        TransformGraph(frozen, ["image_tensor"], OUTPUTS, ["quantize_weights"]),
        image,
        folder / "quantized.pb",
    )
    finish()


if __name__ == "__main__":
    main()
