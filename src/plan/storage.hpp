#pragma once

#include <functional>
#include <vector>

#include "graph/graph.hpp"

namespace besra {

/// Where a value lies. A value is rows of its last axis: each row is contiguous, and the rows are
/// `row_stride` apart, so a range of an image's channels needs no copy. All in elements.
struct View {
  int buffer = -1;  ///< -1 for constants.
  int64_t offset = 0;
  int64_t row_stride = 0;
};

/// Which values share memory.
struct Storage {
  struct Buffer {
    TensorType type;     ///< Of the dense value that fills it.
    int first_node = 0;  ///< The first node that writes it.
    int last_node = 0;   ///< The last node that reads or writes it.
    int input = -1;      ///< The graph input that it is, if any.
    int output = -1;     ///< The first graph output that it is, if any.
  };

  std::vector<Buffer> buffers;
  std::vector<View> views;  ///< By ValueId.
  /// By node: a Reshape, Counted, Slice or Concat whose output is in place without any work. A
  /// Concat that is not free may still have some inputs in place: see is_in_place().
  std::vector<bool> is_free;

  /// Whether input number `index` of a Concat already lies where the output wants it.
  bool is_in_place(const Graph& graph, const Node& concat, int index) const;
};

struct StorageRules {
  /// The offset and row stride of a view into a wider buffer are multiples of this.
  int64_t alignment = 1;
  /// Whether the node's kernel reads and writes rows that are further apart than their length. All
  /// Slice and Concat kernels must.
  std::function<bool(const Node&)> takes_strided_rows;
  /// Whether an op::Counted shares its input's memory, as a Reshape does.
  bool counted_is_view = false;
};

/// Makes reshapes, and slices and concatenations along the last axis, into views where it can.
/// Graph inputs and outputs are dense and fill their buffers. An output whose buffer does not name
/// it (a constant, an input, a repeated output) is for the back end to copy after the run.
Storage assign_storage(const Graph& graph, const StorageRules& rules);

}  // namespace besra
