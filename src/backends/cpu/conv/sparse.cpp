// A convolution of scattered output pixels, which are gathered into the rows of one product.
#include "backends/cpu/conv/taps.hpp"

namespace besra::cpu {
namespace {

class SparseConv {
 public:
  explicit SparseConv(const StepContext& context)
      : taps_(context),
        depth_(taps_.segments() * taps_.depth()),
        panels_(context.output().shape[3], context.machine.gemm),
        weights_(pack_panels(context, panels_, 1)),
        epilogue_(context),
        sums_(scratch_.add<float>(kRows * panels_.padded_columns())),
        table_(scratch_.add<const float*>(kRows * taps_.segments())),
        patches_(scratch_.add<float>(taps_.patch_floats(kRows))) {}

  std::size_t worker_bytes() const { return scratch_.bytes(); }

  void run(const Frame& frame, std::span<const std::int32_t> pixels) const {
    const float* weights = weights_.get(frame);
    const int64_t count = std::ssize(pixels);
    const int64_t blocks =
        std::max(ceil_div(count, kRows), std::min<int64_t>(count / 6, frame.pool.size()));
    frame.parallel_for(blocks, [&](int64_t block, Worker& worker) {
      run_block(
          frame, weights,
          {pixels.begin() + block * count / blocks, pixels.begin() + (block + 1) * count / blocks},
          worker);
    });
  }

 private:
  static constexpr int64_t kRows = 2 * kStripRows;

  /// Calls visit(its first row, pixels) for each run of neighbours.
  template <class Visitor>
  static void for_each_run(std::span<const std::int32_t> pixels, const Visitor& visit) {
    for (int64_t first = 0, end = 1; first < std::ssize(pixels); first = end++) {
      while (end < std::ssize(pixels) && pixels[end] == pixels[end - 1] + 1) ++end;
      visit(first, Interval{pixels[first], pixels[end - 1] + 1});
    }
  }

  void run_block(const Frame& frame, const float* weights, std::span<const std::int32_t> pixels,
                 const Worker& worker) const {
    const int64_t rows = std::ssize(pixels);
    const int64_t width = panels_.padded_columns();
    const float** table = worker.at<const float*>(table_);
    auto* sums = worker.at<float>(sums_);
    for_each_run(pixels, [&](int64_t row, Interval run) {
      taps_.fill(frame.input(0), run, table + row, rows,
                 worker.at<float>(patches_) + taps_.patch_floats(row));
    });
    for (int64_t p = 0; p < panels_.size(); ++p) {
      const Panel& panel = panels_[p];
      const float* b = weights + panel.column * depth_;
      panel.multiply(
          {.table = table,
           .a_stride = rows,
           .segments = taps_.segments(),
           .depth = taps_.depth(),
           .b = b,
           .start = weights + width * depth_ + panel.column,
           .c = sums + panel.column,
           .c_stride = width,
           .next_weights = {b + panel.width * depth_, panel.width * depth_ * kFloatBytes}},
          static_cast<int>(rows));
    }
    for_each_run(pixels, [&](int64_t row, Interval run) {
      epilogue_.finish(frame, sums + row * width, width, run, {0, panels_.columns()});
    });
  }

  Taps taps_;
  int64_t depth_;
  Panels panels_;
  PackedWeights weights_;
  Epilogue epilogue_;
  ScratchLayout scratch_;
  std::size_t sums_;
  std::size_t table_;
  std::size_t patches_;
};

/// The share of an image's squares of `side` that hold one of `pixels`, which are in rising order.
double share_of_squares(const Image& image, int64_t side, std::span<const std::int32_t> pixels,
                        std::int32_t* last_row_by_column) {
  const int64_t columns = ceil_div(image.width, side);
  std::fill_n(last_row_by_column, columns, -1);
  int64_t count = 0;
  for (const std::int32_t pixel : pixels) {
    const auto row = static_cast<std::int32_t>(pixel / image.width / side);
    count += std::exchange(last_row_by_column[pixel % image.width / side], row) != row ? 1 : 0;
  }
  return static_cast<double>(count) / static_cast<double>(columns * ceil_div(image.height, side));
}

}  // namespace

Step with_sparse_conv(const StepContext& context, const Step& tiled, int64_t tile_side,
                      double tiled_cost) {
  const SparseConv sparse(context);
  const Image out(context.output(), 0);
  const double pixel_cost = direct_cost(context) / static_cast<double>(out.pixels());
  const auto run = [=](const Frame& frame) {
    if (frame.wanted == nullptr) return tiled.run(frame);
    auto* list = reinterpret_cast<std::int32_t*>(frame.shared_scratch);
    std::int32_t* end = list;
    for (std::int32_t pixel = 0; pixel < out.pixels(); ++pixel) {
      if (frame.wanted[pixel] != 0) *end++ = pixel;
    }
    const std::span<const std::int32_t> pixels(list, end);
    const double share = share_of_squares(out, tile_side, pixels, end);
    if (pixel_cost * static_cast<double>(pixels.size()) > share * tiled_cost) {
      return tiled.run(frame);
    }
    sparse.run(frame, pixels);
  };
  return {tiled.kernel, run, std::max(tiled.worker_bytes, sparse.worker_bytes()),
          std::max(tiled.shared_bytes, (out.pixels() + out.width) * sizeof(std::int32_t))};
}

}  // namespace besra::cpu
