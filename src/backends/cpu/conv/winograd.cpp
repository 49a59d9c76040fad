// Winograd's 3x3 convolution. A task transforms a block of tiles, multiplies it by one band of
// filters and transforms the products back, so that the transformed data never leave the cache.
#include "backends/cpu/conv/winograd.hpp"

namespace besra::cpu {
namespace {

constexpr std::array<float, kWidestPanel> kZeros{};

/// A tile, by the place of its first output pixel.
struct Tile {
  std::int32_t image = 0;
  std::int32_t top = 0;
  std::int32_t left = 0;
};
using Tiles = std::span<const Tile>;

class WinogradConv {
 public:
  WinogradConv(const StepContext& context, const WinogradPlan& plan)
      : scheme_(*plan.scheme),
        transforms_in_task_(plan.weights == WinogradPlan::kEachTask),
        lanes_(context.machine.gemm.lanes),
        padding_(context.node.as<op::Conv>()->window.pad_before),
        in_(context.input(0), context.input_stride(0)),
        out_(context.output(), context.output_stride()),
        weights_(context, plan),
        epilogue_(context),
        zeros_(DType::kF32, {in_.channels}),
        channels_(round_up(in_.channels, lanes_)),
        blocks_(plan.blocks) {
    for (int image = 0; image < out_.batch; ++image) {
      for (int top = 0; top < out_.height; top += scheme_.outputs) {
        for (int left = 0; left < out_.width; left += scheme_.outputs)
          tiles_.push_back({image, top, left});
      }
    }
    if (blocks_ >= int64_t{8} * context.pool.size() && std::ssize(tiles_) >= 12 * blocks_) {
      granule_ = panels().widest() == context.machine.gemm.panel_vectors * lanes_ ? 6 : 8;
    }
    most_tiles_ = ceil_div(ceil_div(std::ssize(tiles_), granule_), blocks_) * granule_;
    lay_out_scratch();
    inputs_stay_ = squared(scheme_.points) * (input_stride_ + product_stride_) * kFloatBytes <
                   context.machine.l2_bytes * 3 / 5;
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }
  std::size_t shared_bytes() const {
    return weights_.shared_bytes() + tiles_.size() * sizeof(Tile);
  }

  void operator()(const Frame& frame) const {
    const Tiles tiles = wanted_tiles(frame);
    if (tiles.empty()) return;
    const WinogradWeights::Ready ready = weights_.prepare(frame);
    const int64_t bands = std::ssize(panels().bands());
    const int64_t blocks =
        tiles.size() == tiles_.size() ? blocks_ : block_count(tiles, frame.pool.size());
    frame.parallel_for(blocks * bands, [&](int64_t index, Worker& worker) {
      const int64_t number = index / bands;
      const Tiles block = block_of(tiles, number, blocks);
      if (block.empty()) return;
      if (std::exchange(worker.prepared, number) != number) transform_input(frame, block, worker);
      const Band& band = panels().bands()[index % bands];
      if (transforms_in_task_) {
        transform_and_multiply(ready, std::ssize(block), band, worker);
      } else {
        multiply(ready, std::ssize(block), band,
                 plan_prefetches(frame, block, block_of(tiles, number + 1, blocks), band), worker);
      }
      transform_output(frame, block, band, worker);
    });
  }

 private:
  /// How many output floats are transformed at a time, so that the epilogue finds them in L1.
  static constexpr int64_t kStagedFloats = 2048;
  /// The channels whose weights a task transforms at a time.
  static constexpr int64_t kChunkChannels = 64;

  const WinogradWeights::Layout& layout() const { return weights_.layout(); }
  const Panels& panels() const { return layout().panels; }

  /// An odd number of cache lines, so that a tile's positions fall in different cache sets.
  static int64_t spread(int64_t floats) {
    constexpr int64_t kLine = kCacheLine / kFloatBytes;
    return (ceil_div(floats, kLine) | 1) * kLine;
  }

  void lay_out_scratch() {
    const int64_t positions = squared(scheme_.points);
    const int64_t width = panels().widest_band();
    const int64_t tile_floats = squared(scheme_.outputs) * width;
    input_stride_ = spread(most_tiles_ * channels_);
    product_stride_ = spread(most_tiles_ * width);
    run_tiles_ = std::max<int64_t>(kStagedFloats / tile_floats, 1);
    inputs_ = scratch_.add<float>(positions * input_stride_);
    products_ = scratch_.add<float>(positions * product_stride_);
    staging_ = scratch_.add<float>(std::max(
        run_tiles_ * tile_floats, scheme_.kinds * spread(kChunkChannels * panels().widest())));
  }

  Tiles wanted_tiles(const Frame& frame) const {
    if (frame.wanted == nullptr) return Tiles(tiles_).first(frame.counted(std::ssize(tiles_)));
    auto* first = reinterpret_cast<Tile*>(frame.shared_scratch + weights_.shared_bytes());
    return {first, std::copy_if(tiles_.begin(), tiles_.end(), first, [&](const Tile& tile) {
              bool is_wanted = false;
              for_each_output_row({&tile, 1}, [&](int64_t, Interval pixels) {
                is_wanted |= std::count(frame.wanted + pixels.first, frame.wanted + pixels.end, 0) <
                             pixels.size();
              });
              return is_wanted;
            })};
  }

  int64_t block_count(Tiles tiles, int threads) const {
    const int64_t fewest = ceil_div(std::ssize(tiles), most_tiles_);
    const int64_t even = round_up(fewest, ceil_div(threads, std::ssize(panels().bands())));
    return std::clamp(std::ssize(tiles) / 4, fewest, even);
  }

  Tiles block_of(Tiles tiles, int64_t block, int64_t blocks) const {
    const int64_t granules = ceil_div(std::ssize(tiles), granule_);
    const auto start = [&](int64_t i) {
      return tiles.begin() + std::min(std::ssize(tiles), i * granules / blocks * granule_);
    };
    return {start(block), start(block + 1)};
  }

  /// Calls visit(run) for runs of up to `longest` tiles that are neighbours in a row.
  template <class Visitor>
  void for_each_run(Tiles tiles, int64_t longest, const Visitor& visit) const {
    for (auto first = tiles.begin(), end = first; first != tiles.end(); first = end) {
      do {
        ++end;
      } while (end != tiles.end() && end - first < longest && end->top == first->top &&
               end->image == first->image && end->left == end[-1].left + scheme_.outputs);
      visit(Tiles(first, end));
    }
  }

  /// The input pixels along `axis` that `count` tiles from output pixel `start` on read, inside the
  /// image.
  Interval reach(int axis, int64_t start, int64_t count) const {
    const int64_t first = start * scheme_.stride - padding_[axis];
    const int64_t end = first + (count - 1) * scheme_.outputs * scheme_.stride + scheme_.points;
    const int64_t extent = axis == 0 ? in_.height : in_.width;
    return {std::clamp<int64_t>(first, 0, extent), std::clamp<int64_t>(end, 0, extent)};
  }

  /// Calls visit(row of the tiles, output pixels).
  template <class Visitor>
  void for_each_output_row(Tiles run, const Visitor& visit) const {
    const Tile& tile = run.front();
    const int64_t count = std::min(std::ssize(run) * scheme_.outputs, out_.width - tile.left);
    for (int64_t y = 0; y < std::min<int64_t>(scheme_.outputs, out_.height - tile.top); ++y) {
      const int64_t pixel = (tile.image * out_.height + tile.top + y) * out_.width + tile.left;
      visit(y, Interval{pixel, pixel + count});
    }
  }

  void transform_input(const Frame& frame, Tiles block, const Worker& worker) const {
    const int64_t points = scheme_.points;
    const int64_t row_stride = in_.width * in_.stride;
    auto* positions = worker.at<float>(inputs_);
    for (const Tile& tile : block) {
      const int64_t top = tile.top * scheme_.stride - padding_[0];
      const int64_t left = tile.left * scheme_.stride - padding_[1];
      const Interval rows = steps_inside(top, 1, points, in_.height);
      const Interval columns = steps_inside(left, 1, points, in_.width);
      const int64_t start = (tile.image * in_.height + top) * row_stride + left * in_.stride;
      if (rows.size() == points && columns.size() == points && in_.channels == channels_) {
        scheme_.transform_input({frame.input(0) + start, row_stride, in_.stride}, channels_,
                                positions, input_stride_);
      } else {
        std::array<const float*, squared(WinogradScheme::kMostPoints)> pixels;
        pixels.fill(static_cast<const float*>(zeros_.data()));
        for (int64_t y = rows.first; y < rows.end; ++y) {
          for (int64_t x = columns.first; x < columns.end; ++x) {
            pixels[y * points + x] = frame.input(0) + (start + y * row_stride + x * in_.stride);
          }
        }
        scheme_.transform_scattered(pixels.data(), in_.channels, positions, input_stride_);
      }
      positions += channels_;
    }
  }

  /// The output of this block, and the input of the next.
  PrefetchQueue plan_prefetches(const Frame& frame, Tiles block, Tiles next,
                                const Band& band) const {
    PrefetchQueue queue;
    if (band.first_panel == 0 && panels().bands().size() <= 2) {
      for_each_run(block, most_tiles_, [&](Tiles run) {
        for_each_output_row(
            run, [&](int64_t, Interval pixels) { queue.add(epilogue_.region(frame, pixels)); });
      });
    }
    if (band.end_panel == panels().size()) {
      for_each_run(next, most_tiles_, [&](Tiles run) {
        const Interval rows = reach(0, run.front().top, 1);
        const Interval columns = reach(1, run.front().left, std::ssize(run));
        for (int64_t y = rows.first; y < rows.end; ++y) {
          const int64_t pixel = (run.front().image * in_.height + y) * in_.width + columns.first;
          queue.add(in_.region(frame.input(0), pixel, columns.size()));
        }
      });
    }
    queue.share_among(squared(scheme_.points) * (band.end_panel - band.first_panel));
    return queue;
  }

  int kind_of(int point) const { return std::min(point, scheme_.kinds - 1); }

  const float* first_sums(const float* bias, int y, int x, const Panel& panel) const {
    return y == scheme_.unit_point && x == scheme_.unit_point ? bias + panel.column : kZeros.data();
  }

  void multiply(const WinogradWeights::Ready& ready, int64_t tiles, const Band& band,
                PrefetchQueue queue, const Worker& worker) const {
    const int64_t input_bytes = inputs_stay_ ? 0 : tiles * channels_ * kFloatBytes;
    const int64_t input_share = input_bytes / (band.end_panel - band.first_panel);
    Product product{.a = worker.at<float>(inputs_),
                    .a_stride = channels_,
                    .depth = in_.channels,
                    .c_stride = band.width};
    auto* products = worker.at<float>(products_);
    for (int y = 0; y < scheme_.points; ++y) {
      for (int x = 0; x < scheme_.points; ++x) {
        const Region next_input{product.a + input_stride_, input_bytes};
        for (int64_t p = band.first_panel; p < band.end_panel; ++p) {
          const Panel& panel = panels()[p];
          const int64_t count = in_.channels * panel.width;
          product.b =
              ready.weights + layout().offset(band, kind_of(y) * scheme_.kinds + kind_of(x), panel);
          product.start = first_sums(ready.bias, y, x, panel);
          product.c = products + (panel.column - band.column);
          product.next_weights = {product.b + count, count * kFloatBytes};
          product.next_input = next_input.piece(p - band.first_panel, input_share);
          product.next_output = queue.take();
          panel.multiply(product, static_cast<int>(tiles));
        }
        product.a += input_stride_;
        products += product_stride_;
      }
    }
  }

  void transform_and_multiply(const WinogradWeights::Ready& ready, int64_t tiles, const Band& band,
                              const Worker& worker) const {
    for (int64_t first = 0; first < in_.channels; first += kChunkChannels) {
      for (int64_t p = band.first_panel; p < band.end_panel; ++p) {
        const bool wraps = p + 1 == band.end_panel;
        const Panel& next = panels()[wraps ? band.first_panel : p + 1];
        multiply_chunk(
            ready, tiles, band, panels()[p], first,
            ready.weights + layout().tap_offset(next, wraps ? first + kChunkChannels : first),
            worker);
      }
    }
  }

  /// Adds the products of one panel and the chunk of channels from `first` on.
  void multiply_chunk(const WinogradWeights::Ready& ready, int64_t tiles, const Band& band,
                      const Panel& panel, int64_t first, const float* next_taps,
                      const Worker& worker) const {
    const int64_t depth = std::min(kChunkChannels, in_.channels - first);
    const int64_t kind_stride = spread(depth * panel.width);
    const Region next{next_taps, WinogradWeights::kTaps * depth * panel.width * kFloatBytes};
    const int64_t share = round_up(next.bytes / squared(scheme_.points), kCacheLine);
    auto* row = worker.at<float>(staging_);
    Product product{.a = worker.at<float>(inputs_) + first,
                    .a_stride = channels_,
                    .depth = depth,
                    .start_stride = first == 0 ? 0 : band.width,
                    .c = worker.at<float>(products_) + (panel.column - band.column),
                    .c_stride = band.width};
    for (int y = 0, turn = 0; y < scheme_.points; ++y) {
      if (y < scheme_.kinds) {
        scheme_.transform_weights(y, ready.weights + layout().tap_offset(panel, first), depth,
                                  panel.width, row, kind_stride);
      }
      for (int x = 0; x < scheme_.points; ++x, ++turn) {
        product.b = row + kind_of(x) * kind_stride;
        product.start = first == 0 ? first_sums(ready.bias, y, x, panel) : product.c;
        product.next_weights = next.piece(turn, share);
        panel.multiply(product, static_cast<int>(tiles));
        product.a += input_stride_;
        product.c += product_stride_;
      }
    }
  }

  void transform_output(const Frame& frame, Tiles block, const Band& band,
                        const Worker& worker) const {
    auto* staged = worker.at<float>(staging_);
    const float* products = worker.at<float>(products_);
    const int64_t tile_width = scheme_.outputs * band.width;
    for_each_run(block, run_tiles_, [&](Tiles run) {
      const int64_t row_stride = std::ssize(run) * tile_width;
      for (int64_t i = 0; i < std::ssize(run); ++i, products += band.width) {
        scheme_.transform_output(products, product_stride_, band.width,
                                 {staged + i * tile_width, row_stride, band.width});
      }
      for_each_output_row(run, [&](int64_t y, Interval pixels) {
        epilogue_.finish(frame, staged + y * row_stride, band.width, pixels,
                         {band.column, band.column + band.used});
      });
    });
  }

  const WinogradScheme& scheme_;
  bool transforms_in_task_;
  int64_t lanes_;
  std::array<int, 2> padding_;
  Image in_;
  Image out_;
  WinogradWeights weights_;
  Epilogue epilogue_;
  Tensor zeros_;
  int64_t channels_;  ///< Of the input, in whole vectors.
  std::vector<Tile> tiles_;
  int64_t blocks_;
  int64_t granule_ = 1;     ///< Blocks start at multiples of this many tiles.
  int64_t most_tiles_ = 1;  ///< In a block.
  int64_t run_tiles_ = 1;
  bool inputs_stay_ = false;  ///< In L2, from one band to the next.
  // Both are [position][tile][channel].
  int64_t input_stride_ = 0;
  int64_t product_stride_ = 0;
  ScratchLayout scratch_;
  std::size_t inputs_ = 0;
  std::size_t products_ = 0;
  std::size_t staging_ = 0;
};

}  // namespace

Step make_winograd_conv(const StepContext& context, const WinogradPlan& plan) {
  constexpr std::array kWhen{"", " per run", " per task"};
  const WinogradConv conv(context, plan);
  return {fmt::format("conv winograd {}{}", plan.scheme->name, kWhen[plan.weights]), conv,
          conv.worker_bytes(), conv.shared_bytes()};
}

}  // namespace besra::cpu
