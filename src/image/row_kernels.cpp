#include "image/row_kernels.hpp"

#include <algorithm>
#include <cstring>

#include "core/simd.hpp"
#include "image/pixel_format.hpp"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/row_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace besra::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int16_t;
using std::int32_t;
using std::uint32_t;
using std::uint8_t;

using Words = hn::ScalableTag<int32_t>;
using Shorts = hn::ScalableTag<int16_t>;
using WordVector = hn::Vec<Words>;
constexpr int kWords = hn::MaxLanes(Words());
constexpr int kShorts = hn::MaxLanes(Shorts());
static_assert(3 * kWords <= Normalization::kLength && kShorts <= kRowSlack);

/// A vector of `count` unaligned little-endian values of type T, with zeros after them.
template <class T>
HWY_INLINE WordVector load_words(const uint8_t* from, int count) {
  T lanes[kWords] = {};
  if (HWY_LIKELY(count >= kWords)) {
    std::memcpy(lanes, from, sizeof lanes);
  } else {
    std::memcpy(lanes, from, count * sizeof(T));
  }
  const auto loaded = hn::LoadU(hn::Rebind<T, Words>(), lanes);
  if constexpr (sizeof(T) == 4) {
    return loaded;
  } else {
    return hn::PromoteTo(Words(), loaded);
  }
}

template <class D>
HWY_INLINE hn::Vec<D> load_levels(D d, const uint8_t* from) {
  return hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, D>(), from));
}

/// Clamps to 0..255.
template <class D>
HWY_INLINE void store_levels(hn::Vec<D> levels, D /*d*/, uint8_t* to) {
  const hn::Rebind<uint8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, levels), bytes, to);
}

template <int kIndex>
HWY_INLINE WordVector byte_of(WordVector words) {
  return hn::And(hn::ShiftRight<8 * kIndex>(words), hn::Set(Words(), 255));
}

HWY_INLINE WordVector times(WordVector words, int factor) {
  return hn::Mul(words, hn::Set(Words(), factor));
}

/// What one chroma sample adds to each channel.
struct Chroma {
  WordVector red, green, blue;
};

HWY_INLINE Chroma chroma_of(const YuvMatrix& matrix, WordVector u, WordVector v) {
  const auto half = hn::Set(Words(), 1 << (YuvMatrix::kBits - 1));
  u = hn::Sub(u, hn::Set(Words(), 128));
  v = hn::Sub(v, hn::Set(Words(), 128));
  return {hn::Add(half, times(v, matrix.v_to_r)),
          hn::Add(half, hn::Add(times(u, matrix.u_to_g), times(v, matrix.v_to_g))),
          hn::Add(half, times(u, matrix.u_to_b))};
}

HWY_INLINE WordVector level_of(WordVector luma, WordVector chroma) {
  const auto level = hn::ShiftRight<YuvMatrix::kBits>(hn::Add(luma, chroma));
  return hn::Min(hn::Max(level, hn::Zero(Words())), hn::Set(Words(), 255));
}

HWY_INLINE WordVector rgbx_of(const YuvMatrix& matrix, WordVector y, const Chroma& chroma) {
  const auto above_black = hn::Sub(y, hn::Set(Words(), matrix.y_offset));
  const auto luma = times(hn::Max(above_black, hn::Zero(Words())), matrix.y_gain);
  return hn::Or(hn::Or(level_of(luma, chroma.red), hn::ShiftLeft<8>(level_of(luma, chroma.green))),
                hn::ShiftLeft<16>(level_of(luma, chroma.blue)));
}

/// The luma of pairs of pixels, where the last pair of an odd row has only one byte.
HWY_INLINE WordVector load_luma_pairs(const uint8_t* from, int pixels) {
  if (HWY_LIKELY(pixels >= 2 * kWords)) return load_words<uint16_t>(from, kWords);
  uint8_t padded[2 * kWords] = {};
  std::memcpy(padded, from, pixels);
  return load_words<uint16_t>(padded, kWords);
}

/// The formats in which two neighbours share their chroma. A lane holds one such pair.
template <PixelFormat kFormat>
void pairs_to_rgbx(const ImageView& image, const YuvMatrix matrix, int row, int32_t* out) {
  using enum PixelFormat;
  const int width = image.width;
  const int pairs = (width + 1) / 2;
  const int chroma_row = kFormat == kNv16 ? row : row / 2;
  const uint8_t* first = plane_row(image, 0, row);
  const uint8_t* second = kFormat == kYuyv ? nullptr : plane_row(image, 1, chroma_row);
  const uint8_t* third = kFormat == kI420 ? plane_row(image, 2, chroma_row) : nullptr;
  for (int pair = 0; pair < pairs; pair += kWords) {
    const int left = pairs - pair;
    WordVector even, odd, u, v;
    if constexpr (kFormat == kYuyv) {
      const auto words = load_words<int32_t>(first + 4 * pair, left);
      even = byte_of<0>(words);
      u = byte_of<1>(words);
      odd = byte_of<2>(words);
      v = byte_of<3>(words);
    } else {
      const auto luma = load_luma_pairs(first + 2 * pair, width - 2 * pair);
      even = byte_of<0>(luma);
      odd = byte_of<1>(luma);
      if constexpr (kFormat == kI420) {
        u = load_words<uint8_t>(second + pair, left);
        v = load_words<uint8_t>(third + pair, left);
      } else {
        const auto both = load_words<uint16_t>(second + 2 * pair, left);
        u = byte_of<(kFormat == kNv21 ? 1 : 0)>(both);
        v = byte_of<(kFormat == kNv21 ? 0 : 1)>(both);
      }
    }
    const Chroma chroma = chroma_of(matrix, u, v);
    hn::StoreInterleaved2(rgbx_of(matrix, even, chroma), rgbx_of(matrix, odd, chroma), Words(),
                          out + 2 * pair);
  }
}

void ayuv_to_rgbx(const uint8_t* row, const YuvMatrix matrix, int width, int32_t* out) {
  for (int x = 0; x < width; x += kWords) {
    const auto words = load_words<int32_t>(row + 4 * x, width - x);
    const Chroma chroma = chroma_of(matrix, byte_of<2>(words), byte_of<3>(words));
    hn::StoreU(rgbx_of(matrix, byte_of<1>(words), chroma), Words(), out + x);
  }
}

template <class Pixel>
void gray_to_rgbx(const uint8_t* row, int width, int32_t* out) {
  for (int x = 0; x < width; x += kWords) {
    const auto gray = byte_of<0>(load_words<Pixel>(row + sizeof(Pixel) * x, width - x));
    hn::StoreU(times(gray, 0x010101), Words(), out + x);
  }
}

void to_rgbx(const ImageView& image, const YuvMatrix& matrix, int y, uint32_t* words) {
  using enum PixelFormat;
  auto* out = reinterpret_cast<int32_t*>(words);
  switch (image.format) {
    case kNv12:
      return pairs_to_rgbx<kNv12>(image, matrix, y, out);
    case kNv21:
      return pairs_to_rgbx<kNv21>(image, matrix, y, out);
    case kI420:
      return pairs_to_rgbx<kI420>(image, matrix, y, out);
    case kNv16:
      return pairs_to_rgbx<kNv16>(image, matrix, y, out);
    case kYuyv:
      return pairs_to_rgbx<kYuyv>(image, matrix, y, out);
    case kAyuv:
      return ayuv_to_rgbx(plane_row(image, 0, y), matrix, image.width, out);
    case kGrayAlpha:
      return gray_to_rgbx<uint16_t>(plane_row(image, 0, y), image.width, out);
    default:
      return gray_to_rgbx<uint8_t>(plane_row(image, 0, y), image.width, out);
  }
}

void to_gray(const uint8_t* rgb, int pixels, uint8_t* out) {
  const Words d;
  const hn::Rebind<uint8_t, Words> bytes;
  for (int x = 0; x < pixels; x += kWords) {
    hn::Vec<decltype(bytes)> r, g, b;
    hn::LoadInterleaved3(bytes, rgb + 3 * x, r, g, b);
    auto sum = hn::Add(times(hn::PromoteTo(d, r), kGrayWeights[0]), hn::Set(d, 1 << 14));
    sum = hn::Add(sum, times(hn::PromoteTo(d, g), kGrayWeights[1]));
    sum = hn::Add(sum, times(hn::PromoteTo(d, b), kGrayWeights[2]));
    store_levels(hn::ShiftRight<15>(sum), d, out + x);
  }
}

void blend_across(const uint8_t* left, const uint8_t* right, const int16_t* weights, int count,
                  int16_t* out) {
  const Shorts d;
  for (int i = 0; i < count; i += kShorts) {
    // (2048 left + rise weight) >> 4, with the weight split so that each product fits 16 bits.
    const auto base = load_levels(d, left + i);
    const auto rise = hn::Sub(load_levels(d, right + i), base);
    const auto weight = hn::LoadU(d, weights + i);
    const auto coarse = hn::Mul(rise, hn::ShiftRight<4>(weight));
    const auto fine = hn::ShiftRight<4>(hn::Mul(rise, hn::And(weight, hn::Set(d, 15))));
    hn::StoreU(hn::Add(hn::Add(hn::ShiftLeft<7>(base), coarse), fine), d, out + i);
  }
}

void blend_down(const int16_t* upper, const int16_t* lower, int weight, int count, uint8_t* out) {
  const Shorts d;
  const auto upper_weight = hn::Set(d, static_cast<int16_t>(2048 - weight));
  const auto lower_weight = hn::Set(d, static_cast<int16_t>(weight));
  for (int i = 0; i < count; i += kShorts) {
    const auto sum = hn::Add(hn::MulHigh(hn::LoadU(d, upper + i), upper_weight),
                             hn::MulHigh(hn::LoadU(d, lower + i), lower_weight));
    store_levels(hn::ShiftRight<2>(hn::Add(sum, hn::Set(d, 2))), d, out + i);
  }
}

void add_across(const uint8_t* levels, const int32_t* weights, int count, int32_t* sums) {
  const Words d;
  for (int i = 0; i < count; i += kWords) {
    const auto product = hn::Mul(load_levels(d, levels + i), hn::LoadU(d, weights + i));
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), product), d, sums + i);
  }
}

void add_down(const int32_t* row, int shift, int weight, int count, int32_t* sums) {
  const Words d;
  for (int i = 0; i < count; i += kWords) {
    const auto product = times(hn::ShiftRightSame(hn::LoadU(d, row + i), shift), weight);
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), product), d, sums + i);
  }
}

void finish_down(const int32_t* sums, int count, uint8_t* out) {
  const Words d;
  const auto half = hn::Set(d, 1 << (kDownShift - 1));
  for (int i = 0; i < count; i += kWords) {
    store_levels(hn::ShiftRight<kDownShift>(hn::Add(hn::LoadU(d, sums + i), half)), d, out + i);
  }
}

void normalize(const uint8_t* levels, const Normalization& normalization, int count, float* out) {
  const hn::Rebind<float, Words> d;
  const auto values_at = [&](int i, int phase) HWY_ATTR {
    return hn::MulAdd(hn::ConvertTo(d, load_levels(Words(), levels + i)),
                      hn::LoadU(d, normalization.scale + phase),
                      hn::LoadU(d, normalization.bias + phase));
  };
  int i = 0;
  for (; i + 3 * kWords <= count; i += 3 * kWords) {
    hn::StoreU(values_at(i, 0), d, out + i);
    hn::StoreU(values_at(i + kWords, kWords), d, out + i + kWords);
    hn::StoreU(values_at(i + 2 * kWords, 2 * kWords), d, out + i + 2 * kWords);
  }
  float rest[3 * kWords];
  for (int phase = 0; i + phase < count; phase += kWords) {
    hn::StoreU(values_at(i + phase, phase), d, rest + phase);
  }
  std::copy_n(rest, count - i, out + i);
}

const RowKernels& kernels() {
  static constexpr RowKernels kKernels{to_rgbx,    to_gray,  blend_across, blend_down,
                                       add_across, add_down, finish_down,  normalize};
  return kKernels;
}

}  // namespace
}  // namespace besra::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace besra {

const RowKernels& row_kernels(Isa isa) { return BESRA_FOR_ISA(isa, kernels)(); }

}  // namespace besra
#endif
