#pragma once

#include "fuzz/targets/targets.hpp"

// The targets that import a model. They go on to recognise its head, and run it if it is small.
namespace besra::fuzz {

void onnx_model(const Files& files);
/// A cfg, and its weights. Without those, it gets as many as it calls for.
void darknet_model(const Files& files);
void caffe_model(const Files& files);
void tensorflow_model(const Files& files);
void tflite_model(const Files& files);
void paddle_model(const Files& files);
void kaldi_model(const Files& files);
/// A config.json and a preprocessor_config.json.
void transformers_model(const Files& files);
/// Its checksum is put right, or no change would get past that.
void engine_file(const Files& files);

}  // namespace besra::fuzz
