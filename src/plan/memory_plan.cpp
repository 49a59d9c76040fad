#include "plan/memory_plan.hpp"

#include <algorithm>
#include <numeric>

namespace besra {

MemoryPlan plan_memory(std::span<const Lifetime> buffers, std::size_t alignment) {
  // Largest first, each at the lowest offset that is free for its whole life.
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return buffers[i].bytes; });

  struct Placed {
    std::size_t offset;
    Lifetime buffer;
  };
  std::vector<Placed> placed;  // By rising offset.
  MemoryPlan plan{.offsets = std::vector<std::size_t>(buffers.size())};
  for (const std::size_t index : order) {
    Lifetime buffer = buffers[index];
    buffer.bytes = (buffer.bytes + alignment - 1) / alignment * alignment;
    std::size_t offset = 0;
    for (const Placed& other : placed) {
      if (offset + buffer.bytes <= other.offset) break;
      if (other.buffer.last < buffer.first || buffer.last < other.buffer.first) continue;
      offset = std::max(offset, other.offset + other.buffer.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::offset), {offset, buffer});
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + buffer.bytes);
  }
  return plan;
}

}  // namespace besra
