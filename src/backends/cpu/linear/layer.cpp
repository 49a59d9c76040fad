#include "backends/cpu/linear/layer.hpp"

namespace besra::cpu {
namespace {

/// Packing the rows again for this many filters costs about a fiftieth of their products.
constexpr int64_t kHeldFilters = 384;

LinearLayout layout_for(const StepContext& context, const Node& conv) {
  const Shape& weights = context.graph.shape(conv.inputs[1]);
  const int64_t rows = context.graph.type(conv.output()).size() / weights[0];
  return {context.machine.linear, weights[1], weights[0],
          strassen_pays(context.machine, rows, weights[1], weights[0])};
}

}  // namespace

/// One block of rows on its way through some panels.
class LinearLayer::Pass {
 public:
  Pass(const LinearLayer& layer, const Rows& rows, const Worker& worker)
      : layer_(layer),
        weights_(layer.weights_),
        layout_(layer.layout()),
        rows_(rows),
        worker_(worker),
        half_(round_up(rows.in.rows, layer.row_step()) / layout_.halves()),
        slices_(std::ssize(layout_.slices())) {}

  void run(Interval panels) {
    const bool holds_rows = layer_.held_slices_ == slices_;
    const int64_t groups = holds_rows ? 1 : ceil_div(panels.size(), layer_.held_panels_);
    for (int64_t g = 0; g < groups; ++g) {
      const Interval group{panels.first + g * panels.size() / groups,
                           panels.first + (g + 1) * panels.size() / groups};
      for (int64_t s = 0; s < slices_; s += layer_.held_slices_) {
        run_slices({s, s + layer_.held_slices_}, group, panels);
      }
    }
  }

 private:
  using Part = LinearLayout::Part;

  void run_slices(Interval slices, Interval group, Interval panels) {
    for (int64_t s = slices.first; s < slices.end; ++s) pack(s);
    const bool is_last = slices.end == slices_;
    for (int64_t p = group.first; p < group.end; ++p) {
      const Part& panel = layout_.panels()[p];
      // Any sooner, the next input would push out what is still in use.
      if (p == std::max(group.first, group.end - 2)) {
        prefetch_input(is_last && group.end == panels.end ? rows_.next_in : rows_.in,
                       is_last ? 0 : slices.end);
      }
      if (is_last) prefetch_output(panel);
      float* sums = sums_of((p - group.first) % layer_.held_panels_);
      for (int64_t s = slices.first; s < slices.end; ++s) {
        if (s + 1 < slices.end) {
          prefetch_weights(p, s + 1);
        } else if (p + 1 < group.end) {
          prefetch_weights(p + 1, slices.first);
        } else if (!is_last) {
          prefetch_weights(group.first, slices.end);
        } else {
          prefetch_weights(group.end < panels.end ? group.end : panels.first, 0);
        }
        multiply(panel, s, sums);
      }
      if (is_last) finish(panel, sums);
    }
  }

  int64_t sums_stride() const { return linear_sums_stride(layer_.kernels_.lanes); }
  /// Panels of one half lie two abreast.
  float* sums_of(int64_t held_panel) const {
    const int64_t half = held_panel * layout_.halves();
    return worker_.at<float>(layer_.sums_) + half / 2 * layer_.block_rows_ * sums_stride() +
           half % 2 * sums_stride() / 2;
  }
  /// The first of the packed rows of one of a slice's terms.
  int64_t operand_row(int64_t slice, int64_t term) const {
    return (slice % layer_.held_slices_ * std::ssize(layout_.terms()) + term) * half_;
  }

  /// A layer norm's is the same for all slices.
  RowScaling scaling_of(int64_t slice) const {
    const int64_t rows = layer_.block_rows_;
    float* start = worker_.at<float>(layer_.scaling_) +
                   (layer_.norm_epsilon_ ? 0 : slice % layer_.held_slices_ * 3 * rows);
    return {start, start + rows, start + 2 * rows};
  }

  void pack(int64_t s) const {
    const LinearKernels& kernels = layer_.kernels_;
    const Part& slice = layout_.slices()[s];
    const MatrixRows& in = rows_.in;
    const RowScaling scaling = scaling_of(s);
    std::fill(scaling.multipliers + in.rows, scaling.multipliers + layer_.block_rows_, 0.0F);
    std::fill(scaling.scales + in.rows, scaling.scales + layer_.block_rows_, 0.0F);
    // A tile's rows at a time, so that they are still in L1 when they have been measured.
    for (int64_t row = 0; row < half_; row += kernels.tile_rows) {
      for (int64_t first = row; first < in.rows; first += half_) {
        MatrixRows some{in.data + first * in.stride, in.stride,
                        std::min<int64_t>(kernels.tile_rows, in.rows - first), in.columns};
        if (!layer_.norm_epsilon_) {
          some.data += slice.first;
          some.columns = slice.used;
          kernels.measure(some, scaling.from(first));
        } else if (s == 0) {
          kernels.measure_moments(some, *layer_.norm_epsilon_, scaling.from(first));
        }
      }
      const int64_t packed = operand_row(s, 0) + row;
      (layout_.halves() == 1 ? kernels.pack : kernels.pack_strassen)(
          {.in = {in.data + row * in.stride + slice.first, in.stride, kernels.tile_rows,
                  slice.used},
           .lower_half = half_,
           .scaling = scaling.from(row),
           .depth = slice.half,
           .out = worker_.at<float>(layer_.operands_) + packed * kPackedRowStride,
           .row_offsets = worker_.at<float>(layer_.row_offsets_) + packed,
           .operand_rows = half_});
    }
  }

  void multiply(const Part& panel, int64_t s, float* sums) {
    const Part& slice = layout_.slices()[s];
    const float* tile = weights_.tile(panel, slice, worker_.at<float>(layer_.tile_));
    const std::span<const SchemeTerm> terms = layout_.terms();
    const auto quadrant = [&](int64_t term, int index) {
      return tile + weights_.quadrant_start(panel, slice, terms[term].weights[index]);
    };
    const int64_t count = slice.half * panel.half;
    const auto weight_sum = [&](int64_t term) {
      return worker_.at<float>(layer_.weight_sums_) + term % 2 * count;
    };
    bool is_written[2][2]{};
    for (int64_t t = 0; t < std::ssize(terms); ++t) {
      LinearProduct product{
          .a = worker_.at<float>(layer_.operands_) + operand_row(s, t) * kPackedRowStride,
          .rows = half_,
          .depth = slice.half,
          .b = terms[t].weights[1].sign == 0 ? quadrant(t, 0) : weight_sum(t),
          .row_offsets = worker_.at<float>(layer_.row_offsets_) + operand_row(s, t),
          .column_offsets = weights_.column_offsets(panel, s, t)};
      for (int i = 0; i < 2 && terms[t].sums[i].sign != 0; ++i) {
        const auto [row, column, sign] = terms[t].sums[i];
        product.targets[i] = {.sums = sums + row * half_ * sums_stride() + column * panel.half,
                              .is_new = s == 0 && !std::exchange(is_written[row][column], true),
                              .sign = static_cast<float>(sign),
                              .row_scales = scaling_of(s).scales + row * half_};
      }
      ahead_.sum = {};
      if (t + 1 < std::ssize(terms) && terms[t + 1].weights[1].sign != 0) {
        ahead_.sum = {quadrant(t + 1, 0), quadrant(t + 1, 1), weight_sum(t + 1), count,
                      terms[t + 1].weights[1].sign < 0};
      }
      layer_.kernels_.multiply[panel.half / layer_.kernels_.lanes](product, ahead_);
    }
  }

  void finish(const Part& panel, const float* sums) const {
    UnaryBlock block{.rows = rows_.in.rows,
                     .columns = panel.used,
                     .in = sums,
                     .in_stride = sums_stride(),
                     .out = rows_.out + panel.first,
                     .out_stride = rows_.out_stride,
                     .residual_stride = rows_.residual_stride,
                     .scales = weights_.scales() + panel.first,
                     .biases = weights_.biases() + panel.first};
    if (rows_.residual != nullptr) {
      (layer_.conv_.residual == op::Conv::kBeforeActivation ? block.before : block.after) =
          rows_.residual + panel.first;
    }
    layer_.activate_(layer_.conv_.activation, block);
  }

  void prefetch_weights(int64_t panel, int64_t slice) {
    ahead_.weights = weights_.source_of(layout_.panels()[panel], layout_.slices()[slice]);
  }

  void prefetch_input(const MatrixRows& in, int64_t slice) {
    if (in.rows == 0) return;
    const int64_t first = layout_.slices()[slice].first;
    const int64_t columns = layer_.held_slices_ * layout_.halves() * layout_.slices()[slice].half;
    ahead_.input =
        Prefetch::of(in.data + first, in.rows, std::min(columns, in.columns - first), in.stride);
  }

  /// A residual is usually overwritten by the output.
  void prefetch_output(const Part& panel) {
    const bool has_residual = rows_.residual != nullptr;
    ahead_.output =
        Prefetch::of((has_residual ? rows_.residual : rows_.out) + panel.first, rows_.in.rows,
                     panel.used, has_residual ? rows_.residual_stride : rows_.out_stride);
  }

  const LinearLayer& layer_;
  const LinearWeights& weights_;
  const LinearLayout& layout_;
  const Rows& rows_;
  const Worker& worker_;
  int64_t half_;  ///< The padded rows of one product.
  int64_t slices_;
  Lookahead ahead_;
};

LinearLayer::LinearLayer(const StepContext& context, const Node* norm, const Node& conv,
                         bool keeps_tiles)
    : kernels_(context.machine.linear),
      conv_(*conv.as<op::Conv>()),
      activate_(unary_kernel(context.machine.isa, conv_.activation.kind)),
      weights_(context, conv, layout_for(context, conv), keeps_tiles) {
  if (norm != nullptr) norm_epsilon_ = norm->as<op::LayerNorm>()->epsilon;

  // The floats that each row of a block keeps in the cache.
  const int64_t depth = layout().slices().front().half;
  const int64_t slice = depth * std::ssize(layout().terms()) / layout().halves();
  const int64_t panel = layout().halves() * layout().panels().front().half;
  const int64_t panels = std::min(std::ssize(layout().panels()), ceil_div(kHeldFilters, panel));
  if (std::ssize(layout().slices()) * slice + panel <=
      slice + ceil_div(kHeldFilters, panel) * panel) {
    held_slices_ = std::ssize(layout().slices());
  } else {
    held_panels_ = panels;
  }
  const int64_t row_bytes = (held_slices_ * slice + held_panels_ * panel) * kFloatBytes;
  // The rest of L2 is for the weights, and for what is being prefetched.
  const int64_t l2_share =
      context.machine.l2_bytes / (context.pool.size() > context.machine.cores ? 2 : 1);
  most_rows_ = std::clamp<int64_t>(l2_share * 5 / 8 / row_bytes, 96, 288);
}

std::size_t LinearLayer::reserve(int64_t rows) {
  block_rows_ = round_up(rows, row_step());
  const int64_t operand_rows =
      held_slices_ * std::ssize(layout().terms()) * block_rows_ / layout().halves();
  const int64_t width = layout().panels().front().half;
  ScratchLayout scratch;
  operands_ = scratch.add<float>(operand_rows * kPackedRowStride);
  row_offsets_ = scratch.add<float>(operand_rows);
  scaling_ = scratch.add<float>(held_slices_ * 3 * block_rows_);
  sums_ = scratch.add<float>(ceil_div(held_panels_ * layout().halves(), 2) * block_rows_ *
                             linear_sums_stride(kernels_.lanes));
  tile_ = scratch.add<float>(weights_.buffer_floats());
  weight_sums_ = scratch.add<float>(2 * layout().slices().front().half * width);
  return scratch.bytes();
}

void LinearLayer::run(const Rows& rows, Interval panels, const Worker& worker) const {
  Pass(*this, rows, worker).run(panels);
}

bool strassen_pays(const Machine& machine, int64_t rows, int64_t channels, int64_t filters) {
  return std::min({rows, channels, filters}) >= machine.least_strassen_extent;
}

}  // namespace besra::cpu
