#pragma once

#include <map>
#include <string>

#include "core/file.hpp"
#include "core/tensor.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/protobuf/binary.hpp"

namespace onnx {
class TensorProto;
}

namespace besra::onnx_format {

using protobuf::Encoded;
using protobuf::Fields;
using protobuf::parse;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Reads the tensors of one file, however each is stored, copying as little as it can.
class TensorReader {
 public:
  /// External data must lie within `folder`.
  TensorReader(Bytes file, fs::path folder, OpenFile open);

  NamedTensor read(Encoded tensor);
  NamedTensor read_sparse(Encoded sparse_tensor);

 private:
  Tensor from_bytes(const TensorType& type, const Bytes& file, Encoded data);
  Tensor allocate_for_copy(const TensorType& type);
  Tensor from_external(const TensorType& type, const onnx::TensorProto& proto);
  const Bytes& open_external(const std::string& location);
  Tensor allocate(const TensorType& type);

  Bytes file_;
  fs::path folder_;
  OpenFile open_;
  std::map<fs::path, Bytes> external_files_;
  /// A function's constants are read again at each call.
  std::map<const std::byte*, NamedTensor> already_read_;
  /// Sparse tensors, and external ones that overlap, can be far larger than their files.
  int64_t bytes_left_;
  std::shared_ptr<std::byte> copies_;
  std::size_t copied_ = 0;
};

}  // namespace besra::onnx_format
