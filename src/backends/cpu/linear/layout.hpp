#pragma once

#include <span>

#include "backends/cpu/step.hpp"

namespace besra::cpu {

/// One of the four blocks of a matrix that is cut in two both ways, with its sign in a sum.
struct Quadrant {
  int row = 0;
  int column = 0;
  int sign = 0;  ///< 0 for none.
};

/// One product of a scheme: which blocks of the weights it takes, and which sums it goes to.
struct SchemeTerm {
  std::array<Quadrant, 2> weights;
  std::array<Quadrant, 2> sums;
};

/// How a linear layer's matrices are cut up. With Strassen's scheme, a part has two halves.
class LinearLayout {
 public:
  /// Some channels or filters, padded to equal halves.
  struct Part {
    int64_t first = 0;
    int64_t half = 0;
    int64_t used = 0;  ///< Of all halves.
  };

  LinearLayout(const LinearKernels& kernels, int64_t channels, int64_t filters, bool is_strassen);

  int64_t halves() const { return halves_; }
  std::span<const SchemeTerm> terms() const;
  int64_t channels() const { return slices_.back().first + slices_.back().used; }
  int64_t filters() const { return panels_.back().first + panels_.back().used; }
  int64_t padded_filters() const { return panels_.back().first + halves_ * panels_.back().half; }
  /// The first of each is the largest.
  const std::vector<Part>& slices() const { return slices_; }
  const std::vector<Part>& panels() const { return panels_; }

  // Packed weights are a scale and a bias for each filter, and then a tile for each panel and
  // slice. A tile has its quadrants, and then the column offsets of each term.
  int64_t tile_offset(const Part& panel, int64_t slice) const;
  int64_t quadrant_offset(const Part& panel, const Part& slice, const Quadrant& quadrant) const {
    return (quadrant.row * halves_ + quadrant.column) * slice.half * panel.half;
  }
  int64_t column_offsets(const Part& panel, const Part& slice, int64_t term) const {
    return (halves_ * halves_ * slice.half + term) * panel.half;
  }
  int64_t packed_floats() const;

 private:
  int64_t halves_;
  std::vector<Part> slices_;
  std::vector<Part> panels_;
};

std::shared_ptr<const float> pack_linear_weights(const StepContext& context, const Node& conv,
                                                 const LinearLayout& layout);

}  // namespace besra::cpu
