#pragma once

#include <cmath>

// The arithmetic of a YOLOv3 layer, for both the CPU and the GPU.
#ifdef __CUDACC__
#define YOLO_ANYWHERE __host__ __device__
#else
#define YOLO_ANYWHERE
#endif

/// The layer's state: plain data, so saving and cloning it are copies.
struct YoloLayer {
  static constexpr int kMostAnchors = 16;
  int anchor_count;
  float anchors[2 * kMostAnchors];  // Width and height, in input pixels.
  float stride;
};

/// From [images, anchors * fields, rows, columns] to [images, anchors * rows * columns, fields].
/// The fields are x, y, width, height, objectness, and then the classes.
struct YoloJob {
  YoloLayer layer;
  int fields, rows, columns;
  long count;  // Of the elements of the output.
  const float* input;
  float* output;
};

YOLO_ANYWHERE inline void decode_element(const YoloJob& job, long index) {
  const long cells = static_cast<long>(job.rows) * job.columns;
  const long field = index % job.fields;
  const long cell = index / job.fields % cells;
  const long plane = index / job.fields / cells;  // Counts anchors, image after image.
  const float raw = job.input[(plane * job.fields + field) * cells + cell];
  const float squashed = 1 / (1 + std::exp(-raw));
  if (field < 2) {
    const long position = field == 0 ? cell % job.columns : cell / job.columns;
    job.output[index] = (static_cast<float>(position) + squashed) * job.layer.stride;
  } else if (field < 4) {
    job.output[index] =
        std::exp(raw) * job.layer.anchors[plane % job.layer.anchor_count * 2 + field - 2];
  } else {
    job.output[index] = squashed;
  }
}

/// Returns an error message, or null.
const char* launch_on_gpu(const YoloJob& job, void* stream);
