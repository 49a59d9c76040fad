#pragma once

#include <ostream>

#include "graph/graph.hpp"

namespace besra::test {

/// Builds a graph, with seeded inputs and weights.
class Sketch {
 public:
  Graph graph;
  std::vector<Tensor> inputs;

  ValueId input(Shape shape, float low = -1, float high = 1);
  /// Whole numbers from `low` to `high`.
  ValueId whole(Shape shape, int low, int high, DType dtype = DType::kI64);
  ValueId constant(Shape shape, float low = -1, float high = 1);
  ValueId add(Op op, std::vector<ValueId> operands) {
    return graph.add(std::move(op), std::move(operands));
  }
  /// Adds a node and makes all its results outputs.
  ValueId show(Op op, std::vector<ValueId> operands);
  void show(ValueId id);
  /// With SiLU, and the padding that keeps the size.
  ValueId conv(ValueId x, int64_t filters, int size = 1, int stride = 1,
               ValueId residual = kNoValue);
  ValueId channels(ValueId x, int64_t first, int64_t count);

 private:
  unsigned seed_ = 0;
};

struct Sample {
  std::string name;
  void (*draw)(Sketch&);
  bool has_products = false;  ///< So that FP16 rounds its results.

  Sketch sketch() const;
};
inline std::ostream& operator<<(std::ostream& stream, const Sample& sample) {
  return stream << sample.name;
}

/// Small graphs that between them have every primitive but Custom, and every generated kernel.
const std::vector<Sample>& samples();
Sketch sample_named(std::string_view name);

}  // namespace besra::test
