#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/linear.hpp"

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
  int64_t padded_channels() const { return slices_.back().first + halves_ * slices_.back().half; }
  /// The first of each is the largest.
  const std::vector<Part>& slices() const { return slices_; }
  const std::vector<Part>& panels() const { return panels_; }

 private:
  int64_t halves_;
  std::vector<Part> slices_;
  std::vector<Part> panels_;
};

}  // namespace besra::cpu
