#pragma once

#include <memory>
#include <mutex>

#include "passes/passes.hpp"
#include "runtime/recent_cache.hpp"

namespace besra {

/// One model's specialised graphs, for all its clones. Equal constants are the same tensors in all
/// of them, which is how back ends know to pack each weight once.
template <class Key, class Specialized>
class GraphCache {
 public:
  template <class Make>
  std::shared_ptr<const Specialized> get(const Key& key, Make&& make) {
    const std::lock_guard lock(mutex_);
    return cache_.get(key, [&] {
      auto made = std::make_shared<Specialized>(make());
      if (const auto* earlier = cache_.latest()) {
        made->graph = share_constants(made->graph, (*earlier)->graph);
      }
      return made;
    });
  }

  void reserve(std::size_t capacity) {
    const std::lock_guard lock(mutex_);
    cache_.reserve(capacity);
  }

 private:
  std::mutex mutex_;
  RecentCache<Key, std::shared_ptr<const Specialized>> cache_;
};

}  // namespace besra
