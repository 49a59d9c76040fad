#include "backends/cpu/linear/layout.hpp"

#include "core/tensor.hpp"

namespace besra::cpu {
namespace {

using Part = LinearLayout::Part;

constexpr SchemeTerm kPlain[] = {{{{{0, 0, 1}}}, {{{0, 0, 1}}}}};

/// The first takes its weights as they are, so each sum of weights can be made during the product
/// before. The comments give the left operands, which pack_strassen() writes.
constexpr SchemeTerm kStrassen[] = {
    {{{{0, 0, 1}}}, {{{1, 0, 1}, {1, 1, -1}}}},             // A21 + A22
    {{{{0, 0, 1}, {1, 1, 1}}}, {{{0, 0, 1}, {1, 1, 1}}}},   // A11 + A22
    {{{{0, 1, 1}, {1, 1, -1}}}, {{{0, 1, 1}, {1, 1, 1}}}},  // A11
    {{{{1, 0, 1}, {0, 0, -1}}}, {{{0, 0, 1}, {1, 0, 1}}}},  // A22
    {{{{0, 0, 1}, {0, 1, 1}}}, {{{1, 1, 1}}}},              // A21 - A11
    {{{{1, 0, 1}, {1, 1, 1}}}, {{{0, 0, 1}}}},              // A12 - A22
    {{{{1, 1, 1}}}, {{{0, 0, -1}, {0, 1, 1}}}},             // A11 + A12
};

/// Nearly equal parts, whose halves are multiples of `step` up to `largest`.
std::vector<Part> cut_into_parts(int64_t extent, int64_t halves, int64_t step, int64_t largest) {
  const int64_t steps = ceil_div(extent, halves * step);
  const int64_t count = ceil_div(steps, largest / step);
  std::vector<Part> parts;
  for (int64_t i = 0, first = 0; i < count; ++i) {
    const int64_t half = (steps / count + (i < steps % count ? 1 : 0)) * step;
    parts.push_back({first, half, std::min(halves * half, extent - first)});
    first += halves * half;
  }
  return parts;
}

}  // namespace

LinearLayout::LinearLayout(const LinearKernels& kernels, int64_t channels, int64_t filters,
                           bool is_strassen)
    : halves_(is_strassen ? 2 : 1),
      slices_(cut_into_parts(channels, halves_, kDepthStep, kDeepestProduct)),
      panels_(cut_into_parts(filters, halves_, kernels.lanes,
                             int64_t{kLinearPanelVectors} * kernels.lanes)) {}

std::span<const SchemeTerm> LinearLayout::terms() const {
  return halves_ == 1 ? std::span<const SchemeTerm>(kPlain) : kStrassen;
}

}  // namespace besra::cpu
