#pragma once

// TensorFlow's operations in ONNX's vocabulary. TFLite's mean the same, so both importers end here.
// Values keep their NHWC order: the transposes around each convolution cancel when it is lowered.

#include <map>

#include "detect/head.hpp"
#include "network/writer.hpp"

namespace besra::tensorflow {

struct Operation {
  std::string type;
  Names inputs;
  Attributes attributes;      ///< By TensorFlow's names. Flags are integers.
  DType dtype = DType::kF32;  ///< Of the first result.

  const std::string& operator[](std::size_t input) const;
  bool has(std::string_view name) const { return attributes.contains(name); }
  /// Whether the attribute is one number, a list or a tensor; none if it is missing.
  std::vector<float> reals(std::string_view name) const;
  Ints integers(std::string_view name) const;
  float real(std::string_view name, float fallback = 0) const;
  int64_t integer(std::string_view name, int64_t fallback = 0) const;
  bool flag(std::string_view name, bool fallback = false) const;
  std::string text(std::string_view name, const std::string& fallback = {}) const;
};

class Translator {
 public:
  Translator(Writer& writer, Head& model_head) : w(writer), head(model_head) {}

  /// Throws kUnsupported for a type that it lacks.
  Names translate(const Operation& operation);
  /// With `filter` as [O, I, H, W], and the operation's strides, dilations and padding.
  std::string convolve(const Operation& operation, const std::string& filter,
                       const std::string& bias, int64_t groups);
  /// The same for a transposed convolution of `x`, with `filter` as [I, O, H, W].
  std::string deconvolve(const Operation& operation, const std::string& x,
                         const std::string& filter, const std::string& bias);
  /// Says that `result` was made from `source` element by element.
  void follow(const std::string& result, const std::string& source);

  /// Throws unless the value is a weight.
  Tensor constant(const std::string& value) const;
  Ints constant_ints(const std::string& value) const { return to_vector<int64_t>(constant(value)); }
  /// The shape of a weight, or of what was made from one element by element.
  Shape weight_shape(const std::string& value) const;
  /// A value as the list of 64-bit integers that ONNX wants for shapes and axes.
  std::string index_list(const std::string& value) {
    return w.reshape(w.cast(value, DType::kI64), {-1});
  }

  Writer& w;
  Head& head;
  /// SpaceToBatchND, a convolution and BatchToSpaceND are one dilated convolution. These values lie
  /// between the two, and are kept as whole images. Each has its block's size here.
  std::map<std::string, Ints> blocks;

 private:
  std::map<std::string, Shape> weight_shapes_;
};

struct OperationKind {
  std::string_view type;
  Names (*write)(Translator&, const Operation&);
};

/// Nothing unless the operation works element by element.
std::optional<std::string> write_elementwise(Translator& translator, const Operation& operation);
std::span<const OperationKind> image_operations();
std::span<const OperationKind> shape_operations();
std::span<const OperationKind> reducing_operations();
/// Those that OpenCV's text graphs add.
std::span<const OperationKind> opencv_operations();

}  // namespace besra::tensorflow
