// Convolution as an implicit GEMM whose rows are output pixels. The input is not copied: it is read
// through an indirection table, which has a pointer for each pixel and tap.
#include "backends/cpu/conv/taps.hpp"

namespace besra::cpu {
namespace {

class DirectConv {
 public:
  explicit DirectConv(const StepContext& context)
      : groups_(context.node.as<op::Conv>()->groups),
        in_(context.input(0), context.input_stride(0)),
        pixels_(Image(context.output(), 0).pixels()),
        taps_(context),
        depth_(taps_.segments() * taps_.depth()),
        panels_(context.output().shape[3] / groups_, context.machine.gemm),
        bands_(groups_ * std::ssize(panels_.bands())),
        weights_(pack_panels(context, panels_, groups_)),
        epilogue_(context) {
    cut_depth(context.machine);
    cut_pixels(context.machine, context.pool.size());
    const int64_t rows = most_block_pixels();
    sums_ =
        scratch_.add<float>((chunks_.size() > 1 ? rows : 2 * strip_rows_) * panels_.widest_band());
    table_ = scratch_.add<const float*>(taps_.is_pointwise() ? 0 : rows * taps_.segments());
    patches_ = scratch_.add<float>(taps_.patch_floats(rows));
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    const float* weights = weights_.get(frame);
    const Split split = split_of(frame);
    frame.parallel_for(split.blocks * bands_, [&](int64_t index, Worker& worker) {
      run_task(frame, split, weights, index, worker);
    });
  }

 private:
  /// A part of the product's K dimension, whose weights stay in L2 for a whole block of pixels.
  struct Chunk {
    Interval segments;
    Interval depth;
  };

  /// The pixels that one run computes, and the blocks that they are cut into.
  struct Split {
    int64_t pixels = 0;
    int64_t blocks = 0;
  };

  struct Task {
    int64_t block = 0;
    int64_t group = 0;
    const Band* band = nullptr;
  };

  void cut_depth(const Machine& machine) {
    const int64_t longest = machine.l2_bytes / 8 / (panels_.widest_band() * kFloatBytes);
    const int64_t segments = taps_.segments();
    const int64_t parts = ceil_div(taps_.depth(), longest);
    const int64_t runs = std::min(segments, ceil_div(depth_, longest));
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t part = 0; part < parts; ++part) {
        chunks_.push_back({{run * segments / runs, (run + 1) * segments / runs},
                           {part * taps_.depth() / parts, (part + 1) * taps_.depth() / parts}});
      }
    }
  }

  void cut_pixels(const Machine& machine, int threads) {
    const int64_t weights = groups_ * panels_.padded_columns() * depth_;
    const int64_t input = in_.pixels() * in_.channels;
    weights_lead_ = weights > input;
    // A block's input and output should fit in L2. Weights that do not fit are read again for each
    // block, so the blocks are then larger.
    const int64_t pixel_bytes = (input / pixels_ + groups_ * panels_.columns()) * kFloatBytes;
    const bool weights_stay = weights * kFloatBytes <= machine.l2_bytes / 4;
    const int64_t room = machine.l2_bytes / (weights_stay ? 16 : 4);
    // A strip's sums should still be in L1 when the epilogue reads them.
    strip_rows_ = kStripRows *
                  std::clamp<int64_t>(
                      12288 / ((depth_ + panels_.widest_band()) * kFloatBytes * kStripRows), 1, 8);
    const int64_t strips =
        std::clamp<int64_t>(room / pixel_bytes / strip_rows_, weights_stay ? 2 : 4, 16);
    blocks_ = ceil_div(pixels_, strips * strip_rows_);
    // With several tasks for each thread, the threads finish at about the same time.
    const int64_t wanted = threads == 1 ? 1 : ceil_div(int64_t{4} * threads, bands_);
    blocks_ = std::max(blocks_, std::min(wanted, ceil_div(pixels_, kStripRows)));
    if (blocks_ * bands_ >= 16 * threads) {
      granule_ = kStripRows;
    } else {
      while (blocks_ * bands_ % threads != 0 && blocks_ * kStripRows / 2 < pixels_) ++blocks_;
    }
  }

  int64_t most_block_pixels() const {
    return ceil_div(ceil_div(pixels_, granule_), blocks_) * granule_;
  }

  Split split_of(const Frame& frame) const {
    const int64_t pixels = frame.counted(pixels_);
    return {pixels, pixels == pixels_ ? blocks_ : ceil_div(pixels, most_block_pixels())};
  }

  Interval pixels_of(const Split& split, int64_t block) const {
    const int64_t granules = ceil_div(split.pixels, granule_);
    return {std::min(split.pixels, block * granules / split.blocks * granule_),
            std::min(split.pixels, (block + 1) * granules / split.blocks * granule_)};
  }

  /// Each thread gets a range of indices. Tasks are ordered so that the threads divide the larger
  /// of the weights and the input between them, and each reads all of the smaller.
  Task task_at(const Split& split, int64_t index) const {
    const int64_t band = weights_lead_ ? index / split.blocks % bands_ : index % bands_;
    const int64_t per_group = std::ssize(panels_.bands());
    return {weights_lead_ ? index % split.blocks : index / bands_, band / per_group,
            &panels_.bands()[band % per_group]};
  }

  int64_t column_of(int64_t group, const Panel& panel) const {
    return group * panels_.padded_columns() + panel.column;
  }

  Region weights_of(const float* weights, int64_t group, const Panel& panel,
                    const Chunk& chunk) const {
    const int64_t first = chunk.segments.first * taps_.depth() + chunk.depth.first;
    return {weights + column_of(group, panel) * depth_ + first * panel.width,
            chunk.segments.size() * chunk.depth.size() * panel.width * kFloatBytes};
  }

  /// The weights to prefetch while `panel` and `chunk` of `task` are in use. `next` follows it.
  Region weights_after(const float* weights, const Task& task, const Task& next, int64_t panel,
                       std::size_t chunk) const {
    if (chunk + 1 < chunks_.size()) {
      return weights_of(weights, task.group, panels_[panel], chunks_[chunk + 1]);
    }
    panel += next.band->first_panel - task.band->first_panel;
    const bool is_same = next.band == task.band && next.group == task.group && chunks_.size() == 1;
    if (is_same || panel >= next.band->end_panel) return {};
    return weights_of(weights, next.group, panels_[panel], chunks_[0]);
  }

  void run_task(const Frame& frame, const Split& split, const float* weights, int64_t index,
                Worker& worker) const {
    const Task task = task_at(split, index);
    const Task next_task = task_at(split, index + 1);
    const Band& band = *task.band;
    const Interval pixels = pixels_of(split, task.block);
    if (pixels.size() == 0) return;
    const float* x = frame.input(0) + task.group * (in_.channels / groups_);
    const float** table = taps_.is_pointwise() ? nullptr : worker.at<const float*>(table_);
    const int64_t input_id = task.block * groups_ + task.group;
    if (table != nullptr && std::exchange(worker.prepared, input_id) != input_id) {
      taps_.fill(x, pixels, table, pixels.size(), worker.at<float>(patches_));
    }

    // The last strip takes a short remainder too.
    const int64_t strips = std::max<int64_t>((pixels.size() + strip_rows_ / 2) / strip_rows_, 1);
    const int64_t chunks = std::ssize(chunks_);
    const int64_t turns = panels_.size() * chunks * strips;
    const Interval next =
        !weights_lead_ && groups_ == 1 ? pixels_of(split, task.block + 1) : Interval{};
    const Region next_input = taps_.new_input(x, next);
    const Region next_output = epilogue_.region(frame, next);
    const int64_t input_share = ceil_div(next_input.bytes, turns);
    const int64_t output_share = ceil_div(next_output.bytes, turns);
    int64_t turn = band.first_panel * chunks * strips;

    const float* biases = weights + groups_ * panels_.padded_columns() * depth_;
    const int64_t channel = task.group * panels_.columns() + band.column;
    for (int64_t c = 0; c < chunks; ++c) {
      const Chunk& chunk = chunks_[c];
      std::array<Region, kMostBandPanels> next_weights;
      for (int64_t p = band.first_panel; p < band.end_panel; ++p) {
        next_weights[p - band.first_panel] = weights_after(weights, task, next_task, p, c);
      }
      const int64_t weight_share = ceil_div(next_weights[0].bytes, strips);
      Product product{.a_stride = table != nullptr ? pixels.size() : in_.stride,
                      .table_offset = chunk.depth.first,
                      .segments = chunk.segments.size(),
                      .depth = chunk.depth.size(),
                      .start_stride = c == 0 ? 0 : band.width,
                      .c_stride = band.width};
      for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t row = strip * strip_rows_;
        const Interval some{pixels.first + row,
                            strip + 1 < strips ? pixels.first + row + strip_rows_ : pixels.end};
        if (table != nullptr) {
          product.table = table + chunk.segments.first * pixels.size() + row;
        } else {
          product.a = x + some.first * in_.stride + chunk.depth.first;
        }
        float* sums = worker.at<float>(sums_) + (chunks > 1 ? row * band.width : 0);
        for (int64_t p = band.first_panel; p < band.end_panel; ++p, ++turn) {
          const Panel& panel = panels_[p];
          product.b =
              static_cast<const float*>(weights_of(weights, task.group, panel, chunk).start);
          product.c = sums + (panel.column - band.column);
          product.start = c == 0 ? biases + column_of(task.group, panel) : product.c;
          product.next_weights = next_weights[p - band.first_panel].piece(strip, weight_share);
          product.next_input = next_input.piece(turn, input_share);
          product.next_output = next_output.piece(turn, output_share);
          panel.multiply(product, static_cast<int>(some.size()));
        }
        if (c + 1 == chunks)
          epilogue_.finish(frame, sums, band.width, some, {channel, channel + band.used});
      }
    }
  }

  int64_t groups_;
  Image in_;
  int64_t pixels_;
  Taps taps_;
  int64_t depth_;
  Panels panels_;
  int64_t bands_;  ///< Of all groups.
  PackedWeights weights_;
  Epilogue epilogue_;
  std::vector<Chunk> chunks_;
  bool weights_lead_ = false;
  int64_t strip_rows_ = kStripRows;
  int64_t blocks_ = 1;
  int64_t granule_ = 1;  ///< Blocks start at multiples of this many pixels.
  ScratchLayout scratch_;
  std::size_t sums_ = 0;
  std::size_t table_ = 0;
  std::size_t patches_ = 0;
};

}  // namespace

Step make_direct_conv(const StepContext& context) {
  const auto& conv = *context.node.as<op::Conv>();
  const DirectConv direct(context);
  return {fmt::format("conv {}x{}{}{}", conv.window.size[0], conv.window.size[1],
                      conv.window.stride[0] > 1 ? fmt::format("/{}", conv.window.stride[0]) : "",
                      conv.groups > 1 ? " grouped" : ""),
          direct, direct.worker_bytes()};
}

double direct_cost(const StepContext& context) {
  const Shape& weights = context.input(1).shape;
  const Image out(context.output(), 0);
  const int64_t vectors =
      ceil_div(weights[0], context.machine.gemm.lanes) * extent_between(weights, 1, 4);
  return static_cast<double>(vectors) * (1.05 * static_cast<double>(out.pixels()) + 16);
}

}  // namespace besra::cpu
