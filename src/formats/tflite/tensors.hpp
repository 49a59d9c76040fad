#pragma once

#include <set>

#include "formats/tflite/flatbuffer.hpp"
#include "network/writer.hpp"
#include "tflite_model_generated.h"

namespace besra::tflite {

/// The content of the model's buffer `index`.
std::string_view buffer_of(const schema::Model& model, std::size_t index, std::string_view file);

/// A subgraph's tensors as values of a network. Operators see real numbers: a quantised tensor is
/// rounded where it is made, and dequantised for those that read it.
class Tensors {
 public:
  Tensors(Writer& writer, std::string_view file, const schema::Model& model,
          const schema::SubGraph& subgraph);

  std::string name(int index) const;
  /// As it is stored, with -1 for the extents that the model leaves open.
  TensorInfo info(int index) const;
  Shape shape(int index) const;
  /// The type of real().
  DType real_dtype(int index) const;
  bool is_quantised(int index) const { return !coding(index).scales.empty(); }
  bool coded_alike(int a, int b) const { return coding(a) == coding(b); }

  /// Call before reading a filter. Early converters wrote signed bytes as UINT8 for a float input.
  void note_filter(int index, int input);
  void add_input(int index);
  void add_output(int index);
  /// Empty for the index -1, which is an optional input left out.
  std::string real(int index);
  /// real() with its axes in `order`. A weight is moved while it is still integers.
  std::string transposed(int index, const Ints& order);
  /// Returns the new real(). With `exact`, the value lies on the tensor's levels already.
  std::string define(int index, const std::string& value, bool exact);
  /// Defines `to` by the stored values of `from`, whatever the scale of either.
  void cast(int from, int to);

 private:
  struct Coding {
    std::vector<float> scales;
    Ints zeros;
    int64_t axis = 0;
    bool operator==(const Coding&) const = default;
  };

  const schema::Tensor& table(int index) const;
  DType dtype(int index) const;
  Coding coding(int index) const;
  std::string stored(int index);
  /// QuantizeLinear or DequantizeLinear, for a value whose channels lie on `axis`.
  std::string convert(const char* type, const std::string& value, int index, int64_t axis);

  Writer& writer_;
  std::string_view file_;
  const schema::Model& model_;
  std::vector<const schema::Tensor*> tables_;
  Names stored_;
  Names real_;
  std::set<int> signed_filters_;
  std::size_t copied_ = 0;
};

}  // namespace besra::tflite
