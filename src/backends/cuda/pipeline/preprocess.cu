// Converts, resizes, pads and normalises. A thread makes a few rows of one column of the network's
// input, so it works out its column's taps once, and the block shares those of its rows.
// The includer defines kInterpolation, kChannels, kPixelStride and kIsHalf.

#include "backends/cuda/kernels/values.cuh"
#include "backends/cuda/pipeline/parameters.cuh"

namespace besra::cuda {

using Pixel = Vec<int, kChannels>;
using Values = Vec<float, kChannels>;

/// The taps of a row that are worked out beforehand. Only antialiasing may have more.
constexpr int kRowTaps = is_antialiased(kInterpolation) ? kPreprocessColumns / kPreprocessRows
                                                        : fixed_tap_count(kInterpolation);

inline int clamped(int x, int highest) { return min(max(x, 0), highest); }

/// One tap of a row or a column. The host may have sent only the lines that have weight.
template <class Place>
struct Tap {
  Place place;
  int weight;
};

/// Reads an image's samples. If kIsPacked, they are three neighbouring bytes of red, green and
/// blue, which saves two thirds of the addresses.
template <bool kIsPacked>
class Source {
 public:
  static constexpr int kGrids = kIsPacked ? 1 : 3;
  using Row = Vec<const u8*, kGrids>;
  using Column = Vec<u32, kGrids>;

  explicit Source(const ImageParameters& image)
      : image_(image),
        matrix_(image.matrix),
        is_yuv_(image.is_yuv),
        is_reversed_(image.is_reversed) {}

  Row row(int y) const {
    y = image_.first_row + clamped(y, image_.rows.source - 1);
    return each<const u8*, kGrids>([&](int c) {
      const SampleGrid& grid = image_.samples[c];
      const int line = y >> grid.y_shift;
      return grid.first +
             (grid.stored_rows != nullptr ? grid.stored_rows[line] : line) * grid.pitch;
    });
  }

  int stored_column(int x) const {
    x = image_.first_column + clamped(x, image_.columns.source - 1);
    return image_.stored_columns != nullptr ? image_.stored_columns[x] : x;
  }

  /// `x` is from stored_column().
  Column column(int x) const {
    return each<u32, kGrids>([&](int c) {
      return (kIsPacked ? x : x >> image_.samples[c].x_shift) * image_.samples[c].step;
    });
  }

  Tap<Row> row_tap(const PositionTaps& taps, int t) const {
    return {row(line_of(taps, t)), taps.weight(t)};
  }
  Tap<Column> column_tap(const PositionTaps& taps, int t) const {
    return {column(stored_column(line_of(taps, t))), taps.weight(t)};
  }

  Pixel read(const Row& row, const Column& column) const {
    auto levels =
        each<int, 3>([&](int c) { return __ldg(row[c] + column[c] + (kIsPacked ? c : 0)); });
    if (!kIsPacked && is_yuv_) {
      const YuvMatrix& m = matrix_;
      const int luma = max(levels[0] - m.y_offset, 0) * m.y_gain + (1 << (YuvMatrix::kBits - 1));
      const int u = levels[1] - 128;
      const int v = levels[2] - 128;
      const int chroma[] = {v * m.v_to_r, u * m.u_to_g + v * m.v_to_g, u * m.u_to_b};
      levels =
          each<int, 3>([&](int c) { return clamped((luma + chroma[c]) >> YuvMatrix::kBits, 255); });
    }
    return each<int, kChannels>([&](int c) {
      if (kChannels == 3) return levels[c];
      return is_reversed_ ? gray_level(levels[2], levels[1], levels[0])
                          : gray_level(levels[0], levels[1], levels[2]);
    });
  }

 private:
  /// A tap without weight repeats one that has some, so that it can be read without a branch.
  static int line_of(const PositionTaps& taps, int t) {
    if (is_antialiased(kInterpolation) || taps.weight(t) != 0) return taps.first() + t;
    constexpr int kMiddle = (kRowTaps - 1) / 2;
    return taps.first() + (taps.weight(kMiddle) != 0 ? kMiddle : kMiddle + 1);
  }

  const ImageParameters& image_;
  YuvMatrix matrix_;  // Copies, which the compiler need not load again after each store.
  bool is_yuv_;
  bool is_reversed_;
};

inline void add_weighted(Pixel& sums, int weight, const Pixel& pixel) {
  sums = each<int, kChannels>([&](int c) { return sums[c] + weight * pixel[c]; });
}

/// One column of the resized picture, for the filters with a fixed number of taps.
template <bool kIsPacked>
class NarrowColumn {
 public:
  using Row = Source<kIsPacked>::Row;

  NarrowColumn(const ImageParameters& image, int x) : source_(image) {
    const PositionTaps taps(kInterpolation, image.columns, x);
#pragma unroll
    for (int t = 0; t < kRowTaps; ++t) taps_[t] = source_.column_tap(taps, t);
  }

  Pixel at(int /*y*/, const Tap<Row> (&rows)[kRowTaps]) const {
    if constexpr (is_bilinear(kInterpolation)) {
      const Pixel upper = across_row(rows[0].place);
      const Pixel lower = across_row(rows[1].place);
      return each<int, kChannels>(
          [&](int c) { return down_bilinear(upper[c], rows[0].weight, lower[c], rows[1].weight); });
    } else {
      auto sums = splat<int, kChannels>(0);
#pragma unroll 1
      for (const Tap<Row>& tap : rows) {
        if (tap.weight != 0) add_weighted(sums, tap.weight, across_row(tap.place));
      }
      return each<int, kChannels>([&](int c) { return down(sums[c]); });
    }
  }

 private:
  Pixel across_row(const Row& row) const {
    auto sums = splat<int, kChannels>(0);
#pragma unroll
    for (const auto& tap : taps_) add_weighted(sums, tap.weight, source_.read(row, tap.place));
    return each<int, kChannels>([&](int c) { return across(kInterpolation, sums[c]); });
  }

  Source<kIsPacked> source_;
  Tap<typename Source<kIsPacked>::Column> taps_[kRowTaps];
};

/// Each thread's first column weights under antialiasing, where a weight takes two FP64 divisions.
constexpr int kKeptWeights = 24;
__shared__ int column_weights[kKeptWeights][kPreprocessColumns];

/// The same for the antialiasing filters, whose taps are neighbours and grow with the ratio.
template <bool kIsPacked>
class WideColumn {
 public:
  using Row = Source<kIsPacked>::Row;

  WideColumn(const ImageParameters& image, int x)
      : image_(image),
        source_(image),
        taps_(kInterpolation, image.columns, x),
        first_(source_.stored_column(taps_.first())),
        count_(min(image.columns.taps, image.columns.source - taps_.first())) {
#pragma unroll 1
    for (int t = 0; t < min(count_, kKeptWeights); ++t)
      column_weights[t][threadIdx.x] = taps_.weight(t);
  }

  /// `rows` are the first taps of the resized row `y`.
  Pixel at(int y, const Tap<Row> (&rows)[kRowTaps]) const {
    auto sums = splat<int, kChannels>(0);
    const auto add = [&](const Tap<Row>& tap) {
      if (tap.weight != 0) add_weighted(sums, tap.weight, across_row(tap.place));
    };
#pragma unroll 1
    for (int t = 0; t < min(image_.rows.taps, kRowTaps); ++t) add(rows[t]);
    if (image_.rows.taps > kRowTaps) {
      const PositionTaps taps(kInterpolation, image_.rows, y);
#pragma unroll 1
      for (int t = kRowTaps; t < image_.rows.taps; ++t) add(source_.row_tap(taps, t));
    }
    return each<int, kChannels>([&](int c) { return down(sums[c]); });
  }

 private:
  Pixel across_row(const Row& row) const {
    auto sums = splat<int, kChannels>(0);
    const auto add = [&](int t, int weight) {
      add_weighted(sums, weight, source_.read(row, source_.column(first_ + t)));
    };
#pragma unroll(kIsPacked ? 2 : 1)
    for (int t = 0; t < min(count_, kKeptWeights); ++t) add(t, column_weights[t][threadIdx.x]);
#pragma unroll 1
    for (int t = kKeptWeights; t < count_; ++t) add(t, taps_.weight(t));
    return each<int, kChannels>([&](int c) { return across(kInterpolation, sums[c]); });
  }

  const ImageParameters& image_;
  Source<kIsPacked> source_;
  PositionTaps taps_;
  int first_;
  int count_;
};

template <bool kIsPacked>
inline auto resized_column(const ImageParameters& image, int x) {
  if constexpr (is_antialiased(kInterpolation)) {
    return WideColumn<kIsPacked>(image, x);
  } else {
    return NarrowColumn<kIsPacked>(image, x);
  }
}

class Normalization {
 public:
  explicit Normalization(const ImageParameters& image)
      : scale_(each<float, kChannels>([&](int c) { return image.scale[c]; })),
        bias_(each<float, kChannels>([&](int c) { return image.bias[c]; })),
        is_reversed_(image.is_reversed) {}

  Values operator()(const Pixel& pixel) const {
    const Pixel ordered = each<int, kChannels>(
        [&](int c) { return is_reversed_ ? pixel[kChannels - 1 - c] : pixel[c]; });
    return each<float, kChannels>([&](int c) { return fmaf(ordered[c], scale_[c], bias_[c]); });
  }

 private:
  Values scale_;
  Values bias_;
  bool is_reversed_;
};

/// One pixel of the input, with the Gaussian filter, which blends the picture with its padding.
inline Values blurred_pixel(const ImageParameters& image, int column, int row) {
  const Source<false> source(image);
  const Normalization normalized(image);
  const GaussianTaps columns(image.gaussian_columns, column);
  const GaussianTaps rows(image.gaussian_rows, row);
  auto rise = splat<float, kChannels>(0);
  for (int j = 0; j < image.gaussian_rows.taps(); ++j) {
    const int y = rows.pixel(j);
    if (y < 0) continue;
    const float row_weight = rows.weight(j);
    const auto samples = source.row(y);
    for (int i = 0; i < image.gaussian_columns.taps(); ++i) {
      const int x = columns.pixel(i);
      if (x < 0) continue;
      const float weight = row_weight * columns.weight(i);
      const Values value = normalized(source.read(samples, source.column(source.stored_column(x))));
      rise = each<float, kChannels>(
          [&](int c) { return fmaf(weight, value[c] - image.padding[c], rise[c]); });
    }
  }
  return each<float, kChannels>([&](int c) { return image.padding[c] + rise[c]; });
}

/// The pixels of the input that one thread makes.
struct Strip {
  char* output;  ///< Of the first.
  int column;
  int first_row;
  int rows;
  int width;  ///< Of the input.

  static constexpr int kPixelBytes = kPixelStride * (kIsHalf ? 2 : 4);

  void write(int index, const Values& values) const {
    constexpr int kChunk = kPixelStride % 4 == 0 ? 4 : 1;
    char* to = output + static_cast<u32>(index * width * kPixelBytes);
    if constexpr (kIsHalf) {
      store<kPixelStride, kChunk, 1>(reinterpret_cast<f16*>(to), values);
    } else {
      store<kPixelStride, kChunk, 1>(reinterpret_cast<f32*>(to), values);
    }
  }
};

template <bool kIsPacked>
inline void resize_strip(const ImageParameters& image, const Strip& strip) {
  __shared__ Tap<typename Source<kIsPacked>::Row> row_taps[kPreprocessRows][kRowTaps];
  // The picture covers the strip's rows from `first` to `end`.
  const int top = strip.first_row - image.top;
  const int first = clamped(-top, strip.rows);
  int end = max(clamped(image.rows.resized - top, strip.rows), first);
  if (const int i = threadIdx.x / kRowTaps; i >= first && i < end) {
    const PositionTaps taps(kInterpolation, image.rows, top + i);
    const int t = threadIdx.x % kRowTaps;
    row_taps[i][t] = Source<kIsPacked>(image).row_tap(taps, t);
  }
  __syncthreads();
  if (strip.column >= strip.width) return;

  const int x = strip.column - image.left;
  if (x < 0 || x >= image.columns.resized) end = first;
  if (first < end) {
    const auto column = resized_column<kIsPacked>(image, x);
    const Normalization normalized(image);
#pragma unroll(is_bilinear(kInterpolation) && kIsPacked ? 2 : 1)
    for (int i = first; i < end; ++i) {
      strip.write(i, normalized(column.at(top + i, row_taps[i])));
    }
  }
  if (end - first == strip.rows) return;
  const Values padding = each<float, kChannels>([&](int c) { return image.padding[c]; });
#pragma unroll
  for (int i = 0; i < kPreprocessRows; ++i) {
    if (i < first || (i >= end && i < strip.rows)) strip.write(i, padding);
  }
}

extern "C" __global__ void __launch_bounds__(kPreprocessColumns)
    preprocess(const ImageParameters* __restrict__ images, char* __restrict__ input, int width,
               int height, int rows_each) {
  release_dependents();
  const ImageParameters& image = images[blockIdx.z];
  const int column = blockIdx.x * kPreprocessColumns + threadIdx.x;
  const int row = blockIdx.y * rows_each;
  const u64 pixel = (u64{blockIdx.z} * height + row) * width + column;
  const Strip strip{input + pixel * Strip::kPixelBytes, column, row, min(rows_each, height - row),
                    width};
  if constexpr (is_gaussian(kInterpolation)) {
    if (column >= width) return;
    for (int i = 0; i < strip.rows; ++i) strip.write(i, blurred_pixel(image, column, row + i));
  } else if (image.is_packed) {
    resize_strip<true>(image, strip);
  } else {
    resize_strip<false>(image, strip);
  }
}

}  // namespace besra::cuda
