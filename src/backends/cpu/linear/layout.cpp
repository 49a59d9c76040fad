#include "backends/cpu/linear/layout.hpp"

#include <cmath>
#include <numeric>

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

/// Writes a filter, scaled to a mean magnitude of 1, to its column of a panel. Returns its scale.
float pack_filter(const LinearLayout& layout, const Part& panel, int64_t column,
                  std::span<const float> filter, float* out) {
  const double size = std::transform_reduce(filter.begin(), filter.end(), 0.0, std::plus(),
                                            [](float x) { return double{std::abs(x)}; }) /
                      static_cast<double>(filter.size());
  if (!std::isfinite(size)) return NAN;
  if (size < std::numeric_limits<float>::min()) return 0;
  const auto multiplier = static_cast<float>(1 / size);
  for (int64_t s = 0; s < std::ssize(layout.slices()); ++s) {
    const Part& slice = layout.slices()[s];
    for (int half = 0; half < layout.halves(); ++half) {
      float* to = out + layout.tile_offset(panel, s) + column % panel.half +
                  layout.quadrant_offset(panel, slice, {half, column < panel.half ? 0 : 1});
      const int64_t first = slice.first + half * slice.half;
      const int64_t end = std::min(first + slice.half, std::ssize(filter));
      for (int64_t k = first; k < end; ++k, to += panel.half) *to = filter[k] * multiplier;
    }
  }
  return static_cast<float>(size);
}

void find_column_offsets(const LinearLayout& layout, const Part& panel, const Part& slice,
                         float* tile) {
  for (int64_t term = 0; term < std::ssize(layout.terms()); ++term) {
    const auto& [first, second] = layout.terms()[term].weights;
    const float* x = tile + layout.quadrant_offset(panel, slice, first);
    const float* y = tile + layout.quadrant_offset(panel, slice, second);
    const auto weight = [&, sign = static_cast<float>(second.sign)](int64_t k, int64_t column) {
      return x[k * panel.half + column] + sign * y[k * panel.half + column];
    };
    float* offsets = tile + layout.column_offsets(panel, slice, term);
    for (int64_t k = 0; k < slice.half; k += kPairingPeriod) {
      for (int64_t i = 0; i < panel.half; ++i) offsets[i] -= weight(k, i) * weight(k + 1, i);
    }
  }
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

int64_t LinearLayout::tile_offset(const Part& panel, int64_t slice) const {
  // The rows of a half panel's width that the slices before `end` take.
  const auto rows_before = [&](int64_t end) {
    const int64_t channels =
        end == 0 ? 0 : slices_[end - 1].first + halves_ * slices_[end - 1].half;
    return halves_ * channels + end * std::ssize(terms());
  };
  return 2 * padded_filters() + panel.first / halves_ * rows_before(std::ssize(slices_)) +
         panel.half * rows_before(slice);
}

int64_t LinearLayout::packed_floats() const {
  return tile_offset(panels_.back(), std::ssize(slices_));
}

std::shared_ptr<const float> pack_linear_weights(const StepContext& context, const Node& conv,
                                                 const LinearLayout& layout) {
  const std::array sources{context.graph.constant(conv.inputs[1]),
                           context.graph.constant(conv.inputs[2])};
  const bool pairs = context.machine.linear.pairs;
  const auto pack = [&](float* out) {
    std::ranges::copy(sources[1].values<float>(), out + layout.padded_filters());
    context.pool.parallel_for(std::ssize(layout.panels()), [&](int64_t index, int) {
      const Part& panel = layout.panels()[index];
      for (int64_t column = 0; column < panel.used; ++column) {
        const std::span<const float> filter = sources[0].values<float>().subspan(
            (panel.first + column) * layout.channels(), layout.channels());
        out[panel.first + column] = pack_filter(layout, panel, column, filter, out);
      }
      for (int64_t s = 0; pairs && s < std::ssize(layout.slices()); ++s) {
        find_column_offsets(layout, panel, layout.slices()[s], out + layout.tile_offset(panel, s));
      }
    });
  };
  return context.weights.find_or_pack(
      fmt::format("{} linear {} {}", name_of(context.machine.isa), layout.halves(), pairs), sources,
      layout.packed_floats(), pack);
}

}  // namespace besra::cpu
