#pragma once

#include <functional>
#include <set>

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

using OpenFile = std::function<Bytes(const fs::path&)>;

/// Reads an ONNX model. External data must lie within `folder`; an empty path allows none.
/// Whether `bytes` are an ONNX model, as far as its outermost fields show.
bool is_onnx(const Bytes& bytes);

/// External weights point into their files where their alignment allows.
Model read_onnx(const Bytes& bytes, const fs::path& folder, const OpenFile& open = read_file);

/// The locations of external data that the bytes of a model name. They are searched and not parsed,
/// so this never throws, and the caller must check what it finds.
std::set<std::string> external_locations(const Bytes& bytes);

/// Reads a file that holds one TensorProto, as ONNX's test data does.
Tensor read_onnx_tensor(const Bytes& bytes);

/// The content of an ONNX file that holds the network.
std::string write_onnx(const Network& given,
                       const std::map<std::string, std::string>& metadata = {});

}  // namespace besra
