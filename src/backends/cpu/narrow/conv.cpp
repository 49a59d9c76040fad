// Convolutions in 8-bit integers and in BF16, as products of a slab (slab.hpp) and packed filters.
#include <numeric>

#include "backends/cpu/narrow/narrow.hpp"
#include "backends/cpu/narrow/slab.hpp"

namespace besra::cpu {
namespace {

/// The most filters in a task, whose sums are finished together.
constexpr int64_t kWidestBand = 64;
/// Under this many channels, as in a network's first layer, FP32 is as fast as BF16.
constexpr int64_t kLeastBf16Channels = 8;

class NarrowConv {
 public:
  NarrowConv(const StepContext& context, const DotKernel& kernel)
      : kernel_(kernel),
        is_depthwise_(kernel.operand == DotKernel::kF32),
        groups_(is_depthwise_ ? 1 : context.node.as<op::Conv>()->groups),
        filters_(context.output().shape[3] / groups_),
        channels_(context.input(1).shape[1]),
        slab_(context, kernel),
        words_(
            round_up(ceil_div(slab_.joined_taps() * channels_ * kernel.operand_bytes(), kWordBytes),
                     kernel.word_multiple)),
        filter_bytes_(extent_between(context.input(1).shape, 2, 4) / slab_.joined_taps() * words_ *
                      kWordBytes),
        padded_filters_(round_up(filters_, kernel.lanes)),
        epilogue_(context) {
    const Conversions kernels = conversions(context.machine.isa, DType::kU8);
    scale_ = kernel.operand >= DotKernel::kBf16 ? kernels.scale_floats : kernels.scale_integers;
    cut(context.machine.l2_bytes, context.pool.size());
    const Tensor& weights = context.graph.constant(context.node.inputs[1]);
    weights_ = context.weights.find_or_pack(
        fmt::format("{} {} {} {}", kernel.name, kernel.lanes, groups_, slab_.joined_taps()),
        {&weights, 1}, groups_ * padded_filters_ * filter_bytes_ / kFloatBytes,
        [&](float* out) { pack(context, kernels, weights, reinterpret_cast<std::byte*>(out)); });
    find_scales(context, weights);
    sums_ = scratch_.add<float>(kernel.tile_rows * band_width_);
    input_ = scratch_.add<std::byte>(slab_.bytes());
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    const int64_t rows = frame.counted(slab_.images() * slab_.rows());
    const int64_t blocks =
        rows / slab_.rows() * blocks_ + ceil_div(rows % slab_.rows(), block_rows_);
    frame.parallel_for(blocks * groups_ * bands_, [&](int64_t index, Worker& worker) {
      kernel_.begin();
      run_task(frame, index, worker);
      kernel_.end();
    });
  }

 private:
  int64_t panel_width() const { return int64_t{kernel_.lanes} * kernel_.panel_vectors; }

  /// Chooses the bands of filters and the blocks of rows, so that one of each stays in L2.
  void cut(int64_t l2_bytes, int threads) {
    band_width_ = kWidestBand;
    while (band_width_ > panel_width() && band_width_ * filter_bytes_ > l2_bytes / 3) {
      band_width_ /= 2;
    }
    bands_ = ceil_div(filters_, band_width_);
    band_width_ = std::min(band_width_, padded_filters_);

    // Weights that do not fit in L2 are read again for each block, so those blocks are longer.
    const bool weights_stay = groups_ * padded_filters_ * filter_bytes_ <= l2_bytes / 4;
    const int64_t room = l2_bytes / (weights_stay ? 16 : 4);
    const int64_t least_rows = ceil_div(2 * int64_t{kernel_.tile_rows}, slab_.pitch());
    int64_t rows = std::max({room / slab_.bytes_per_row(), least_rows, int64_t{4}});
    if (threads > 1) {
      const int64_t wanted = ceil_div(int64_t{4} * threads, slab_.images() * groups_ * bands_);
      rows = std::min(rows, std::max(slab_.rows() / wanted, least_rows));
    }
    block_rows_ = ceil_div(slab_.rows(), ceil_div(slab_.rows(), rows));
    if (slab_.pitch() == 1) block_rows_ = round_up(block_rows_, kernel_.tile_rows);
    blocks_ = ceil_div(slab_.rows(), block_rows_);
    slab_.reserve(block_rows_);
  }

  /// For each group [panel][segment][word][the panel's filters].
  void pack(const StepContext& context, const Conversions& kernels, const Tensor& weights,
            std::byte* out) const {
    const int64_t panels = ceil_div(filters_, panel_width());
    const int64_t depth = extent_between(weights.shape(), 1, 4);
    context.pool.parallel_for(groups_ * panels, [&](int64_t task, int) {
      const int64_t group = task / panels;
      const int64_t first = task % panels * panel_width();
      const int64_t width = std::min(panel_width(), padded_filters_ - first);
      std::byte* panel = out + (group * padded_filters_ + first) * filter_bytes_;
      std::vector<std::uint16_t> halves(depth);
      for (int64_t i = 0; i < std::min(width, filters_ - first); ++i) {
        const int64_t at = (group * filters_ + first + i) * depth;
        std::byte* column = panel + i * kWordBytes;
        if (kernel_.operand == DotKernel::kBf16) {
          kernels.to_operand[DotKernel::kBf16](
              {1, depth, &weights.values<float>()[at], 0, halves.data()});
          pack_filter<std::uint16_t>(halves.data(), depth, width, column);
          continue;
        }
        const std::int8_t* filter = &weights.values<std::int8_t>()[at];
        if (is_depthwise_) {
          pack_filter<float>(filter, depth, width, column);
        } else if (kernel_.operand == DotKernel::kI16) {
          pack_filter<std::int16_t>(filter, depth, width, column);
        } else {
          pack_filter<std::int8_t>(filter, depth, width, column);
        }
      }
    });
  }

  template <class T, class From>
  void pack_filter(const From* filter, int64_t depth, int64_t width, std::byte* column) const {
    constexpr int64_t kPerWord = kWordBytes / sizeof(T);
    const int64_t taps = depth / channels_;
    const int64_t joined = slab_.joined_taps();
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t start = tap / joined * words_ * kPerWord + tap % joined * channels_;
      for (int64_t channel = 0; channel < channels_; ++channel) {
        const int64_t k = start + channel;
        reinterpret_cast<T*>(column)[k / kPerWord * width * kPerWord + k % kPerWord] =
            filter[channel * taps + tap];  // NOLINT(bugprone-signed-char-misuse): they are signed.
      }
    }
  }

  /// The kernels multiply the input as stored, so zero point * the sum of a filter's weights is
  /// subtracted from its bias instead.
  void find_scales(const StepContext& context, const Tensor& weights) {
    const op::Integers& integers = context.node.as<op::Conv>()->integers;
    biases_ = to_vector<float>(context.graph.constant(context.node.inputs[2]));
    scales_ = integers.sum_scales;
    scales_.resize(biases_.size(), 1);
    if (integers.input_zero == 0) return;
    const int64_t depth = weights.size() / std::ssize(biases_);
    const std::int8_t* filter = weights.values<std::int8_t>().data();
    for (std::size_t i = 0; i < biases_.size(); ++i, filter += depth) {
      const double sum = std::accumulate(filter, filter + depth, 0);
      biases_[i] = static_cast<float>(biases_[i] - sum * integers.input_zero * scales_[i]);
    }
  }

  /// Calls visit(offset from `positions.first`, pixels) for each run of real output pixels.
  template <class Visit>
  void for_each_run(int64_t first_pixel, Interval positions, const Visit& visit) const {
    const int64_t pitch = slab_.pitch();
    if (pitch == slab_.width()) {
      return visit(0, Interval{first_pixel + positions.first, first_pixel + positions.end});
    }
    for (int64_t row = positions.first / pitch; row * pitch < positions.end; ++row) {
      const int64_t first = std::max(positions.first, row * pitch);
      const int64_t end = std::min(positions.end, row * pitch + slab_.width());
      const int64_t shift = first_pixel - row * (pitch - slab_.width());
      if (first < end) visit(first - positions.first, Interval{first + shift, end + shift});
    }
  }

  void multiply(const std::byte* a, int64_t rows, int64_t group, Interval band, float* sums) const {
    DotProduct product{.row_bytes = slab_.position_bytes(),
                       .rows = rows,
                       .segment_offsets = slab_.segment_offsets().data(),
                       .segments = std::ssize(slab_.segment_offsets()),
                       .words = words_,
                       .sums_row_bytes = band_width_ * kFloatBytes};
    const auto* weights = reinterpret_cast<const std::byte*>(weights_.get());
    for (int64_t first = band.first; first < band.end; first += panel_width()) {
      product.a = a + (is_depthwise_ ? first : group * channels_) * kernel_.operand_bytes();
      product.b = weights + (group * padded_filters_ + first) * filter_bytes_;
      product.sums = reinterpret_cast<std::byte*>(sums + (first - band.first));
      const bool is_whole = padded_filters_ - first >= panel_width();
      kernel_.multiply[is_whole ? kernel_.panel_vectors
                                : (padded_filters_ - first) / kernel_.lanes](product);
    }
  }

  void run_task(const Frame& frame, int64_t index, Worker& worker) const {
    const int64_t block = index / (groups_ * bands_);
    const int64_t image = block / blocks_;
    const int64_t top = block % blocks_ * block_rows_;
    const Interval rows{top, std::min(top + block_rows_, slab_.rows())};
    const int64_t group = index / bands_ % groups_;
    const Interval band{index % bands_ * band_width_,
                        std::min((index % bands_ + 1) * band_width_, filters_)};
    const Interval channels{group * filters_ + band.first, group * filters_ + band.end};
    const int64_t first_pixel = (image * slab_.rows() + top) * slab_.width();
    const int64_t positions = (rows.size() - 1) * slab_.pitch() + slab_.width();
    std::byte* input = worker.at<std::byte>(input_);
    float* sums = worker.at<float>(sums_);

    for (int64_t first = 0; first < positions; first += kernel_.tile_rows) {
      const Interval strip{first, std::min(first + kernel_.tile_rows, positions)};
      bool is_wanted = frame.wanted == nullptr;
      for_each_run(first_pixel, strip, [&](int64_t, Interval pixels) {
        is_wanted = is_wanted || std::any_of(frame.wanted + pixels.first, frame.wanted + pixels.end,
                                             std::identity());
      });
      if (!is_wanted) continue;
      if (std::exchange(worker.prepared, block) != block) {
        slab_.fill(frame.input<std::byte>(0), image, rows, input);
      }
      multiply(input + first * slab_.position_bytes(), strip.size(), group, band, sums);
      scale_({strip.size(), band.size(), sums, band_width_, sums, band_width_,
              &scales_[channels.first], &biases_[channels.first]});
      for_each_run(first_pixel, strip, [&](int64_t offset, Interval pixels) {
        epilogue_.finish(frame, sums + offset * band_width_, band_width_, pixels, channels);
      });
    }
  }

  DotKernel kernel_;
  bool is_depthwise_;
  int64_t groups_;
  int64_t filters_;  ///< Of a group, as are the channels.
  int64_t channels_;
  Slab slab_;
  int64_t words_;  ///< Of a segment.
  int64_t filter_bytes_;
  int64_t padded_filters_;
  Epilogue epilogue_;
  Convert scale_ = nullptr;
  int64_t band_width_ = 0;
  int64_t bands_ = 0;
  int64_t block_rows_ = 0;
  int64_t blocks_ = 0;  ///< Of an image.
  std::shared_ptr<const float> weights_;
  std::vector<float> scales_;
  std::vector<float> biases_;
  ScratchLayout scratch_;
  std::size_t sums_ = 0;
  std::size_t input_ = 0;
};

DotKernel choose_kernel(const StepContext& context) {
  const Shape& weights = context.input(1).shape;
  if (context.input(0).dtype != DType::kF32) {
    const int groups = context.node.as<op::Conv>()->groups;
    const bool is_depthwise = groups > 1 && groups == weights[0] && weights[1] == 1;
    return is_depthwise ? conversions(context.machine.isa, context.input(0).dtype).depthwise
                        : context.machine.integers;
  }
  const bool is_constant = context.graph.constant(context.node.inputs[1]) &&
                           context.graph.constant(context.node.inputs[2]);
  return is_constant && weights[1] >= kLeastBf16Channels ? context.machine.bf16 : DotKernel{};
}

}  // namespace

Step make_narrow_conv(const StepContext& context) {
  const DotKernel kernel = choose_kernel(context);
  if (!kernel) return {};
  const op::Window& window = context.node.as<op::Conv>()->window;
  const NarrowConv conv(context, kernel);
  return {fmt::format("conv {}x{} {}{}", window.size[0], window.size[1],
                      kernel.operand == DotKernel::kBf16 ? "" : "int8 ", kernel.name),
          conv, conv.worker_bytes()};
}

}  // namespace besra::cpu
