#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace besra {

/// A buffer that is needed from step `first` to step `last`, both included.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<std::size_t> offsets;  ///< One for each buffer.
  std::size_t bytes = 0;
};

/// Places buffers in one arena, so that those that are alive together do not overlap.
MemoryPlan plan_memory(std::span<const Lifetime> buffers, std::size_t alignment);

}  // namespace besra
