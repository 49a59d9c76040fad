#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/memory_plan.hpp"

namespace besra::cuda {

/// What a step does with some columns of a buffer's rows.
struct Touch {
  int buffer = 0;
  bool writes = false;
  std::int64_t row_stride = 1;
  std::int64_t first_column = 0;
  std::int64_t columns = 1;

  /// Two writes never do, since each element is written once. Scratch memory is read as well.
  bool overlaps(const Touch& other) const {
    return buffer == other.buffer && !(writes && other.writes) &&
           (row_stride != other.row_stride || (first_column < other.first_column + other.columns &&
                                               other.first_column < first_column + columns));
  }
};

struct BufferRequest {
  std::size_t bytes = 0;
  bool from_start = false;  ///< It is filled before the first step.
  bool to_end = false;      ///< It is read after the last.
};

struct Schedule {
  std::vector<int> order;  ///< The steps, with those that can start soonest first.
  /// By place in `order`, the places of the steps to wait for, less those that others imply.
  std::vector<std::vector<int>> after;
};

/// Lets steps run side by side unless one needs what the other writes.
Schedule make_schedule(std::span<const std::vector<Touch>> steps);

/// Each step must come after those that it waits for.
void drop_implied_waits(std::vector<std::vector<int>>& after);

/// For steps in a schedule's order. Two buffers share memory only where the waits already keep them
/// apart, so saving memory never holds a branch back. The steps of a group may run as one.
MemoryPlan plan_arena(std::span<const std::vector<Touch>> steps,
                      std::span<const std::vector<int>> after,
                      std::span<const BufferRequest> buffers,
                      std::span<const std::vector<int>> groups = {});

}  // namespace besra::cuda
