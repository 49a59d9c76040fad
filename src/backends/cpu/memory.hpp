#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra::cpu {

constexpr int64_t kCacheLine = 64;

/// Packed weights, which live as long as a program uses them. They are found by their content,
/// since each specialisation of a model folds constants of its own. Safe to use from any thread.
class WeightCache {
 public:
  /// The `count` floats that `pack` writes, given zeros, for `layout` of `sources`.
  std::shared_ptr<const float> find_or_pack(const std::string& layout,
                                            std::span<const Tensor> sources, int64_t count,
                                            const std::function<void(float*)>& pack);
  /// The weights in use, under keys that start with `prefix`, and the way back from a file.
  std::map<std::string, Bytes> save(std::string_view prefix) const;
  void restore(const std::map<std::string, Bytes>& saved, std::string_view prefix);
  /// Of all the weights in use.
  std::size_t bytes() const;

 private:
  struct Entry {
    std::weak_ptr<const float> weights;
    std::size_t bytes = 0;
  };

  std::shared_ptr<float> allocate(std::size_t bytes);

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Bytes> restored_;
  // Layers share slabs, so that small ones are on huge pages too.
  std::weak_ptr<std::byte> slab_;
  std::size_t slab_used_ = 0;
  std::size_t slab_bytes_ = 0;
};

}  // namespace besra::cpu
