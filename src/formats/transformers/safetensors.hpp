#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra {

/// The floating-point tensors of a safetensors file, by name. They keep `bytes` alive.
std::map<std::string, Tensor> read_safetensors(const Bytes& bytes);

/// The names of the files that a model.safetensors.index.json lists. They lie beside it.
std::set<std::string> list_shards(const fs::path& index);

/// The tensors of the file `weights`, whose content is `bytes`. If an index beside it lists it as a
/// shard, those of the other shards too, which `open` gives. Errors name the file.
std::map<std::string, Tensor> read_shards(const fs::path& weights, const Bytes& bytes,
                                          const std::function<Bytes(const fs::path&)>& open);

}  // namespace besra
