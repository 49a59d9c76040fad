#pragma once

// Kernels are written as CUDA source for one graph's shapes. A kernel is a class with a function
// for each value that it reads, which either loads it or computes it from others, and a template
// from kernels/ that does the work through that class. blockIdx.y is the image of the batch.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "backends/cuda/driver/launch.hpp"
#include "backends/cuda/plan/layout.hpp"

namespace besra::cuda {

/// An expression for each axis.
using Index = std::vector<std::string>;

/// Neighbouring elements that a thread takes at once. They start at a multiple of `width`.
struct Lanes {
  int axis = -1;
  int64_t width = 1;

  /// On `other_axis`; a single lane is on no axis.
  Lanes moved_to(int other_axis) const { return width == 1 ? Lanes{} : Lanes{other_axis, width}; }
  auto operator<=>(const Lanes&) const = default;
};

inline Lanes lanes_along(int axis, int64_t width) { return Lanes{axis, width}.moved_to(axis); }

/// What a kernel does with some columns of a value.
struct Access {
  ValueId value = kNoValue;  ///< kNoValue is the task's scratch memory.
  bool writes = false;
  int64_t first_column = 0;
  int64_t columns = 0;
};

struct GeneratedKernel {
  KernelSource source;
  int64_t blocks = 1;  ///< For one image.
  int threads = 0;
  std::vector<ValueId> operands;  ///< Whose addresses it takes; kNoValue is the scratch memory.
  std::vector<Access> accesses;
  std::size_t scratch_bytes = 0;  ///< For one image.
};

class KernelWriter {
 public:
  struct Choice {
    std::string condition;
    ValueId id;
    Index index;
  };

  KernelWriter(const Graph& graph, const Layout& layout, int64_t images)
      : graph_(graph), layout_(layout), images_(images) {}

  const Graph& graph() const { return graph_; }
  const Shape& shape(ValueId id) const { return graph_.shape(id); }
  /// "Vec<f32, 8>".
  std::string vector_type(ValueId id, Lanes lanes) const;

  /// An expression for a vector of the value's elements.
  std::string read(ValueId id, const Index& index, Lanes lanes = {});
  /// The same by the value's formula, even if it is stored.
  std::string compute(ValueId id, const Index& index, Lanes lanes);
  /// As read(), with the axes of extent 1 repeated. The vector has one lane if its axis is one.
  std::string read_broadcast(ValueId id, Index index, Lanes lanes = {});
  /// As read() of the first choice whose condition holds, or of the last, but with one load and no
  /// branch. There is none unless all are stored alike.
  std::optional<std::string> read_one_of(std::span<const Choice> choices, Lanes lanes);
  /// An expression for a Chunk of the pairs of halves as they lie in memory, which are not watched.
  /// There is none unless one load gives them.
  std::optional<std::string> read_halves(ValueId id, const Index& index, Lanes lanes);
  /// An expression that stores `vector`.
  std::string write(ValueId id, const Index& index, Lanes lanes, const std::string& vector);
  /// The same for the part of a value that starts at `start` along `axis` and has so many columns.
  std::string write_part(ValueId id, int axis, int64_t start, int64_t columns, const Index& index,
                         Lanes lanes, const std::string& vector);
  /// An expression for the address of this image's scratch memory.
  std::string scratch(std::size_t bytes);
  /// Gives the kernel scratch(), which returns that address. A task's kernels share the memory, so
  /// they must all ask for the same size.
  void add_scratch(std::size_t bytes);
  /// Makes read() give the vector `expression` wherever the value is read.
  void bind(ValueId id, std::string expression) { bound_[id] = std::move(expression); }

  /// Whether the halves that later expressions load must be watched for infinities, as they are at
  /// first. They need not be if whatever takes the expression keeps one: see kernels/watch.cuh.
  void watch_loads(bool watches) { watches_loads_ = watches; }
  bool is_stored(ValueId id) const { return stored_as(id) != kNoValue; }
  bool is_half(ValueId id) const { return layout_.places[id].dtype == DType::kF16; }

  /// An estimate of the memory instructions in the expressions so far.
  double cost() const { return cost_; }

  void add_member(const std::string& text) { members_ += "  " + text + "\n"; }
  void add_constant(std::string_view name, int64_t value);
  void add_function(std::string_view signature, std::string_view body);

  /// `statement` does the work, through the object `io`. `header` is a file of kernels/.
  GeneratedKernel finish(const std::string& entry, std::string_view header,
                         std::string_view statement, int64_t blocks, int threads) &&;
  /// The same where the work is the header's function `name`, which takes `io`.
  GeneratedKernel finish_as(const std::string& name, std::string_view header, int64_t blocks,
                            int threads) && {
    return std::move(*this).finish(name, header, name + "(io);", blocks, threads);
  }

 private:
  struct Function {
    std::string name;
    double cost = 0;
  };
  /// How vectors lie in memory.
  struct Footprint {
    std::string pointer;
    int64_t chunk = 1;
    int64_t lane_stride = 1;
  };

  std::string body_of(ValueId id, Lanes lanes);
  std::optional<std::string> uniform_constant(ValueId id) const;
  ValueId stored_as(ValueId id) const;
  std::string load(ValueId id, const Footprint& at, Lanes lanes);
  Footprint locate(ValueId id, const Index& index, Lanes lanes, int64_t shift);
  std::string address(ValueId id);

  const Graph& graph_;
  const Layout& layout_;
  int64_t images_;
  std::map<std::tuple<ValueId, Lanes, bool>, Function> functions_;
  std::map<ValueId, std::string> bound_;
  std::string members_;
  bool watches_loads_ = true;
  double cost_ = 0;
  GeneratedKernel kernel_;
};

/// i0, i1 and so on: the parameters of a value's function.
Index parameters(int rank);
/// The coordinates of element number `flat` of `shape`.
Index unflatten(const std::string& flat, const Shape& shape);
/// A constant expression of the type `dtype`.
std::string literal(double value, DType dtype = DType::kF32);
/// The type to compute in: "f32" or "i64".
std::string_view working_type(DType dtype);

}  // namespace besra::cuda
