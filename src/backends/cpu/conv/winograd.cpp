// Winograd's 3x3 convolution. A task transforms a block of tiles, multiplies it by one band of
// filters and transforms the products back, so that the transformed data never leave the cache.
#include <cstring>

#include "backends/cpu/conv/conv.hpp"

namespace besra::cpu {
namespace {

constexpr int64_t kTaps = 9;

int64_t squared(int64_t x) { return x * x; }

/// Transformed weights lie as [band][kind][panel][channel][the panel's filters].
struct WeightLayout {
  static constexpr int64_t kChunkChannels = 16;

  const WinogradScheme& scheme;
  Panels panels;
  int64_t channels;

  int64_t floats() const { return squared(scheme.kinds) * channels * panels.padded_columns(); }

  int64_t offset(const Band& band, int64_t kind, const Panel& panel) const {
    return channels *
           (squared(scheme.kinds) * band.column + kind * band.width + panel.column - band.column);
  }

  int64_t chunk_count() const {
    return std::ssize(panels.bands()) * ceil_div(channels, kChunkChannels);
  }

  /// Transforms piece `index` of chunk_count(). taps(panel, some channels) says where those lie, as
  /// [tap][channel][filter], and how far apart the taps are.
  template <class FindTaps>
  void transform_chunk(int64_t index, const FindTaps& taps, float* out) const {
    const int64_t per_band = ceil_div(channels, kChunkChannels);
    const Band& band = panels.bands()[index / per_band];
    const int64_t first = index % per_band * kChunkChannels;
    const Interval some{first, std::min(channels, first + kChunkChannels)};
    for (int64_t p = band.first_panel; p < band.end_panel; ++p) {
      const Panel& panel = panels[p];
      const auto [start, stride] = taps(panel, some);
      scheme.transform_weights(scheme, start, stride, some.size() * panel.width,
                               out + offset(band, 0, panel) + first * panel.width,
                               channels * band.width);
    }
  }
};

/// The transformed weights, and then the padded bias.
PackedWeights pack_transformed(const Site& site, const WeightLayout& layout) {
  const RowKernels kernels = site.machine.rows;
  const auto pack = [=](const float* weights, const float* bias, ThreadPool& pool, float* out) {
    pool.parallel_for(layout.chunk_count(), [&](int64_t index, int) {
      constexpr int64_t kTapStride = (WeightLayout::kChunkChannels + 1) * kWidestPanel;
      alignas(kCacheLine) std::array<float, kTaps * kTapStride> taps;
      const auto gather = [&](const Panel& panel, Interval channels) {
        const int64_t depth = layout.channels * kTaps;
        const float* start = weights + panel.column * depth + channels.first * kTaps;
        pack_chunk(kernels, {start, depth, channels.size(), kTaps}, panel, taps.data(), kTapStride);
        return std::pair(taps.data(), kTapStride);
      };
      layout.transform_chunk(index, gather, out);
    });
    pack_bias(bias, layout.panels.columns(), layout.panels.padded_columns(), out + layout.floats());
  };
  return {site, std::string(layout.scheme.name), layout.floats() + layout.panels.padded_columns(),
          pack};
}

/// Estimated times, in vector multiply-adds.
struct Costs {
  Costs(const Site& site, const WinogradScheme& scheme) {
    const int lanes = site.machine.gemm.lanes;
    const auto channels = static_cast<double>(site.input(0).shape[3]);
    const auto vectors = static_cast<double>(ceil_div(site.output().shape[3], lanes));
    const auto positions = static_cast<double>(squared(scheme.points));
    input = positions * std::ceil(channels / lanes) * 8;
    product = positions * vectors * (1.05 * channels + 8);
    weight_vectors = static_cast<double>(squared(scheme.kinds)) * channels * vectors;
    weight_lines = weight_vectors * lanes / 16;
  }

  double input = 0;    ///< Of a tile.
  double product = 0;  ///< Of a tile, with the way back.
  double weight_vectors = 0;
  double weight_lines = 0;
};

class WinogradConv {
 public:
  WinogradConv(const Site& site, const WinogradChoice& choice)
      : scheme_(*choice.scheme),
        keeps_weights_(choice.keeps_weights),
        lanes_(site.machine.gemm.lanes),
        padding_(site.node.as<op::Conv>()->window.pad_before),
        in_(site.input(0), site.input_stride(0)),
        out_(site.output(), site.output_stride()),
        layout_{scheme_, Panels(out_.channels, site.machine.gemm), in_.channels},
        weights_(keeps_weights_ ? pack_transformed(site, layout_) : pack_panels(site, panels(), 1)),
        epilogue_(site),
        copy_(site.machine.rows.copy),
        tile_rows_(ceil_div(out_.height, scheme_.outputs)),
        tile_columns_(ceil_div(out_.width, scheme_.outputs)),
        tiles_(out_.batch * tile_rows_ * tile_columns_),
        channels_(round_up(in_.channels, lanes_)) {
    cut_tiles(site);
    const int64_t tiles = ceil_div(ceil_div(tiles_, granule_), blocks_) * granule_;
    const int64_t positions = squared(scheme_.points);
    const int64_t width = panels().widest_band();
    input_stride_ = spread(tiles * channels_);
    product_stride_ = spread(tiles * width);
    run_tiles_ = std::max<int64_t>(kStagedFloats / (squared(scheme_.outputs) * width), 1);
    inputs_ = scratch_.add<float>(positions * input_stride_);
    products_ = scratch_.add<float>(positions * product_stride_);
    staging_ = scratch_.add<float>(
        std::max(run_tiles_ * squared(scheme_.outputs) * width, positions * channels_));
    inputs_stay_ =
        positions * (input_stride_ + product_stride_) * kFloatBytes < site.machine.l2_bytes * 0.6;
  }

  std::size_t worker_bytes() const { return scratch_.bytes(); }
  std::size_t shared_bytes() const { return keeps_weights_ ? 0 : layout_.floats() * kFloatBytes; }

  void operator()(const Frame& frame) const {
    const float* weights = weights_.get(frame);
    const float* bias = weights + layout_.floats();
    if (!keeps_weights_) {
      bias = weights + kTaps * in_.channels * panels().padded_columns();
      weights = transform_weights(frame, weights);
    }
    const int64_t bands = std::ssize(panels().bands());
    frame.parallel_for(blocks_ * bands, [&](int64_t index, Worker& worker) {
      const int64_t block = index / bands;
      if (std::exchange(worker.prepared, block) != block) transform_input(frame, block, worker);
      const Band& band = panels().bands()[index % bands];
      multiply(frame, weights, bias, block, band, worker);
      transform_output(frame, block, band, worker);
    });
  }

 private:
  /// Of output pixels that wait in L1 for the epilogue.
  static constexpr int64_t kStagedFloats = 2048;

  /// Tiles that are neighbours in a row.
  struct Run {
    int64_t image = 0;
    int64_t row = 0;
    int64_t column = 0;
    int64_t count = 0;
    int64_t slot = 0;  ///< Of the first, in its block.
  };

  const Panels& panels() const { return layout_.panels; }

  /// An odd number of cache lines, so that a tile's positions fall in different cache sets.
  static int64_t spread(int64_t floats) {
    constexpr int64_t kLine = kCacheLine / kFloatBytes;
    return (ceil_div(floats, kLine) | 1) * kLine;
  }

  void cut_tiles(const Site& site) {
    const int64_t l2 = site.machine.l2_bytes;
    const int64_t tile_bytes =
        squared(scheme_.points) * (channels_ + panels().widest_band()) * kFloatBytes;
    // Weights that stay in L2 leave the rest of it to the tiles. Others come from further away, and
    // must meet enough tiles to pay for the trip.
    const int64_t beside_weights = (l2 * 0.6 - layout_.floats() * kFloatBytes) / tile_bytes;
    const int64_t most = beside_weights >= 12 ? std::min<int64_t>(beside_weights, 24)
                                              : std::clamp<int64_t>(l2 / 2 / tile_bytes, 36, 96);
    const int64_t threads = site.pool.size();
    const int64_t bands = std::ssize(panels().bands());
    const int64_t fewest = ceil_div(tiles_, most);
    const Costs costs(site, scheme_);
    const auto time = [&](int64_t blocks) {
      const auto tiles = static_cast<double>(tiles_) / static_cast<double>(blocks);
      const double band =
          (tiles * costs.product + 4 * costs.weight_lines) / static_cast<double>(bands);
      return static_cast<double>(ceil_div(blocks * bands, threads)) * band +
             static_cast<double>(ceil_div(blocks, threads)) * tiles * costs.input;
    };
    blocks_ = fewest;
    for (int64_t blocks = fewest + 1; blocks <= std::min(tiles_, fewest + threads); ++blocks) {
      if (time(blocks) < time(blocks_)) blocks_ = blocks;
    }
    if (blocks_ >= 8 * threads && tiles_ >= 12 * blocks_)
      granule_ = panels().widest() == site.machine.gemm.panel_vectors * lanes_ ? 6 : 8;
  }

  Interval tiles_of(int64_t block) const {
    const int64_t granules = ceil_div(tiles_, granule_);
    return {std::min(tiles_, block * granules / blocks_ * granule_),
            std::min(tiles_, (block + 1) * granules / blocks_ * granule_)};
  }

  template <class Visitor>
  void for_each_run(int64_t block, int64_t longest, const Visitor& visit) const {
    const Interval tiles = tiles_of(block);
    Run run{tiles.first / tile_columns_ / tile_rows_, tiles.first / tile_columns_ % tile_rows_,
            tiles.first % tile_columns_};
    for (; run.slot < tiles.size(); run.slot += run.count) {
      run.count = std::min({longest, tile_columns_ - run.column, tiles.size() - run.slot});
      visit(run);
      if ((run.column += run.count) < tile_columns_) continue;
      run.column = 0;
      if (++run.row < tile_rows_) continue;
      run.row = 0;
      ++run.image;
    }
  }

  /// The input pixels along `axis` that some tiles from number `tile` on read, inside the image.
  Interval reach(int axis, int64_t tile, int64_t count) const {
    const int64_t step = int64_t{scheme_.outputs} * scheme_.stride;
    const int64_t first = tile * step - padding_[axis];
    const int64_t extent = axis == 0 ? in_.height : in_.width;
    return {std::clamp<int64_t>(first, 0, extent),
            std::clamp<int64_t>(first + (count - 1) * step + scheme_.points, 0, extent)};
  }

  /// Calls visit(row of the tiles, output pixels).
  template <class Visitor>
  void for_each_output_row(const Run& run, const Visitor& visit) const {
    const int64_t top = run.row * scheme_.outputs;
    const int64_t left = run.column * scheme_.outputs;
    const int64_t count = std::min(run.count * scheme_.outputs, out_.width - left);
    for (int64_t y = 0; y < std::min<int64_t>(scheme_.outputs, out_.height - top); ++y) {
      const int64_t pixel = (run.image * out_.height + top + y) * out_.width + left;
      visit(y, Interval{pixel, pixel + count});
    }
  }

  const float* transform_weights(const Frame& frame, const float* packed) const {
    auto* out = reinterpret_cast<float*>(frame.shared_scratch);
    const auto find = [&](const Panel& panel, Interval channels) {
      return std::pair(packed + panel.column * kTaps * in_.channels + channels.first * panel.width,
                       in_.channels * panel.width);
    };
    frame.parallel_for(layout_.chunk_count(),
                       [&](int64_t index, Worker&) { layout_.transform_chunk(index, find, out); });
    return out;
  }

  void transform_input(const Frame& frame, int64_t block, const Worker& worker) const {
    const int64_t points = scheme_.points;
    const int64_t step = int64_t{scheme_.outputs} * scheme_.stride;
    const int64_t row_stride = in_.width * in_.stride;
    for_each_run(block, 1, [&](const Run& tile) {
      const Interval rows = reach(0, tile.row, 1);
      const Interval columns = reach(1, tile.column, 1);
      float* start = frame.input(0) + (tile.image * in_.height + rows.first) * row_stride +
                     columns.first * in_.stride;
      float* positions = worker.at<float>(inputs_) + tile.slot * channels_;
      if (rows.size() == points && columns.size() == points && in_.channels >= lanes_) {
        return scheme_.transform_input({start, row_stride, in_.stride}, in_.channels, positions,
                                       input_stride_);
      }
      auto* padded = worker.at<float>(staging_);
      std::fill_n(padded, squared(points) * channels_, 0.0F);
      const int64_t top = rows.first - (tile.row * step - padding_[0]);
      const int64_t left = columns.first - (tile.column * step - padding_[1]);
      for (int64_t y = 0; y < rows.size() && columns.size() > 0; ++y) {
        copy_({columns.size(),
               in_.channels,
               {padded + ((top + y) * points + left) * channels_, channels_, 1},
               {Block::Operand{start + y * row_stride, in_.stride, 1}}});
      }
      scheme_.transform_input({padded, points * channels_, channels_}, channels_, positions,
                              input_stride_);
    });
  }

  /// The output of this block, and the input of the next.
  Agenda plan_prefetches(const Frame& frame, int64_t block, const Band& band) const {
    Agenda agenda;
    if (band.first_panel == 0 && panels().bands().size() <= 2) {
      for_each_run(block, tile_columns_, [&](const Run& run) {
        for_each_output_row(
            run, [&](int64_t, Interval pixels) { agenda.add(epilogue_.region(frame, pixels)); });
      });
    }
    if (band.end_panel == panels().size()) {
      for_each_run(block + 1, tile_columns_, [&](const Run& run) {
        const Interval rows = reach(0, run.row, 1);
        const Interval columns = reach(1, run.column, run.count);
        for (int64_t y = rows.first; y < rows.end; ++y) {
          const int64_t pixel = (run.image * in_.height + y) * in_.width + columns.first;
          agenda.add(in_.region(frame.input(0), pixel, columns.size()));
        }
      });
    }
    agenda.share_among(squared(scheme_.points) * (band.end_panel - band.first_panel));
    return agenda;
  }

  void multiply(const Frame& frame, const float* weights, const float* bias, int64_t block,
                const Band& band, const Worker& worker) const {
    static constexpr std::array<float, kWidestPanel> kZeros{};
    const int64_t tiles = tiles_of(block).size();
    const int64_t input_share =
        tiles * channels_ * kFloatBytes / (band.end_panel - band.first_panel);
    Agenda agenda = plan_prefetches(frame, block, band);
    Product product{.a = worker.at<float>(inputs_),
                    .a_stride = channels_,
                    .depth = in_.channels,
                    .c_stride = band.width};
    float* products = worker.at<float>(products_);
    for (int y = 0; y < scheme_.points; ++y) {
      for (int x = 0; x < scheme_.points; ++x) {
        const int kind =
            std::min(y, scheme_.kinds - 1) * scheme_.kinds + std::min(x, scheme_.kinds - 1);
        const bool adds_bias = y == scheme_.unit_point && x == scheme_.unit_point;
        const Region next_input{product.a + input_stride_,
                                inputs_stay_ ? 0 : tiles * channels_ * kFloatBytes};
        for (int64_t p = band.first_panel; p < band.end_panel; ++p) {
          const Panel& panel = panels()[p];
          const int64_t count = in_.channels * panel.width;
          product.b = weights + layout_.offset(band, kind, panel);
          product.start = adds_bias ? bias + panel.column : kZeros.data();
          product.c = products + (panel.column - band.column);
          product.next_weights = {product.b + count, count * kFloatBytes};
          product.next_input = next_input.piece(p - band.first_panel, input_share);
          product.next_output = agenda.take();
          panel.multiply(product, static_cast<int>(tiles));
        }
        product.a += input_stride_;
        products += product_stride_;
      }
    }
  }

  void transform_output(const Frame& frame, int64_t block, const Band& band,
                        const Worker& worker) const {
    auto* staged = worker.at<float>(staging_);
    const int64_t tile_width = scheme_.outputs * band.width;
    for_each_run(block, run_tiles_, [&](const Run& run) {
      const int64_t row_stride = run.count * tile_width;
      for (int64_t i = 0; i < run.count; ++i) {
        scheme_.transform_output(worker.at<float>(products_) + (run.slot + i) * band.width,
                                 product_stride_, band.width,
                                 {staged + i * tile_width, row_stride, band.width});
      }
      for_each_output_row(run, [&](int64_t y, Interval pixels) {
        epilogue_.finish(frame, staged + y * row_stride, band.width, pixels,
                         {band.column, band.column + band.used});
      });
    });
  }

  const WinogradScheme& scheme_;
  bool keeps_weights_;
  int64_t lanes_;
  std::array<int, 2> padding_;
  Image in_;
  Image out_;
  WeightLayout layout_;
  PackedWeights weights_;
  Epilogue epilogue_;
  RowKernels::BlockKernel copy_;
  int64_t tile_rows_;
  int64_t tile_columns_;
  int64_t tiles_;
  int64_t channels_;  ///< Of the input, in whole vectors.
  int64_t blocks_ = 1;
  int64_t granule_ = 1;  ///< Blocks start at multiples of this many tiles.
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

WinogradChoice choose_winograd(const Site& site) {
  const auto& conv = *site.node.as<op::Conv>();
  const op::Window& window = conv.window;
  WinogradChoice best;
  if (conv.groups != 1 || window.size != std::array{3, 3} || window.dilation != std::array{1, 1}) {
    return best;
  }
  const Image out(site.output(), 0);
  for (const WinogradScheme& scheme : site.machine.winograd) {
    if (window.stride != std::array{scheme.stride, scheme.stride}) continue;
    const Costs costs(site, scheme);
    const auto tiles = static_cast<double>(ceil_div(out.height, scheme.outputs) *
                                           ceil_div(out.width, scheme.outputs));
    const bool keeps =
        costs.weight_lines * kCacheLine <= static_cast<double>(site.winograd_weight_budget);
    // Weights that are kept come from memory, which only a long enough product hides.
    const double products = tiles * costs.product;
    const double cost =
        tiles * costs.input + 8 * costs.weight_lines +
        (keeps ? std::max(products, 24 * costs.weight_lines) : products + 8 * costs.weight_lines);
    if (best.scheme == nullptr || cost < best.cost) best = {&scheme, keeps, cost};
  }
  return best;
}

Step make_winograd_conv(const Site& site, const WinogradChoice& choice) {
  if (choice.keeps_weights) {
    site.winograd_weight_budget -=
        static_cast<int64_t>(Costs(site, *choice.scheme).weight_lines) * kCacheLine;
  }
  const WinogradConv conv(site, choice);
  return {
      fmt::format("conv 3x3 winograd {}{}", choice.scheme->name, choice.keeps_weights ? "" : "*"),
      conv, conv.worker_bytes(), conv.shared_bytes()};
}

}  // namespace besra::cpu
