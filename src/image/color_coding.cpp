#include <algorithm>
#include <array>
#include <cmath>

#include "image/color.hpp"
#include "image/raster/hdr.hpp"

namespace besra {
namespace {

using Rgb = std::array<float, 3>;
using Matrix = std::array<Rgb, 3>;

constexpr float kHlgPeak = hdr::kHlgPeak / hdr::kWhite;

constexpr Matrix kSame = {{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
constexpr Matrix kFromBt2020 = {{{1.660491F, -0.587641F, -0.072850F},
                                 {-0.124550F, 1.132900F, -0.008349F},
                                 {-0.018151F, -0.100579F, 1.118730F}}};
constexpr Matrix kFromP3 = {
    {{1.224940F, -0.224940F, 0}, {-0.042057F, 1.042057F, 0}, {-0.019638F, -0.078636F, 1.098274F}}};

/// Light, of which 1 is white. For HLG it is the scene's, of which 1 is the peak.
double light_of(double signal, int transfer) {
  if (transfer == ColorCoding::kLinear) return signal;
  if (transfer == ColorCoding::kPq) return hdr::light_of_pq(signal) / hdr::kWhite;
  if (transfer == ColorCoding::kHlg) return hdr::scene_light_of_hlg(signal);
  return signal <= 0.04045 ? signal / 12.92 : std::pow((signal + 0.055) / 1.055, 2.4);  // sRGB
}

std::uint8_t srgb_level(float light) {
  constexpr int kSteps = 1 << 14;
  static const auto levels = [] {
    std::array<std::uint8_t, kSteps + 1> table{};
    for (int i = 0; i <= kSteps; ++i) {
      const double x = static_cast<double>(i) / kSteps;
      table[i] =
          std::lround(255 * (x <= 0.0031308 ? 12.92 * x : 1.055 * std::pow(x, 1 / 2.4) - 0.055));
    }
    return table;
  }();
  return levels[std::lrint(std::clamp(light, 0.0F, 1.0F) * kSteps)];
}

class Conversion {
 public:
  explicit Conversion(const Raster& raster)
      : channels_(raster.color_count()), is_hlg_(raster.coding.transfer == ColorCoding::kHlg) {
    const auto [primaries, transfer] = raster.coding;
    if (primaries == ColorCoding::kBt2020) matrix_ = kFromBt2020;
    if (primaries == ColorCoding::kDciP3 || primaries == ColorCoding::kDisplayP3) matrix_ = kFromP3;
    for (std::size_t i = 0; i < light_.size(); ++i) light_[i] = light_of(i / 65535.0, transfer);

    if (!raster.coding.is_hdr()) return;
    const double most = raster.stated.value_or(range_of_type(raster.samples.dtype())).high;
    const auto top = static_cast<std::uint16_t>(
        65535 * std::clamp(largest_sample(raster, 0, channels_) / most, 0.0, 1.0));
    peak_ = displayed({light_[top], light_[top], light_[top]})[0];
  }

  void operator()(std::span<const std::uint16_t> colors, std::uint8_t* rgb) const {
    const int step = channels_ == 1 ? 0 : 1;
    for (std::size_t i = 0; i < colors.size(); i += channels_) {
      const Rgb light =
          displayed({light_[colors[i]], light_[colors[i + step]], light_[colors[i + 2 * step]]});
      Rgb shown;
      for (int c = 0; c < 3; ++c) {
        shown[c] = matrix_[c][0] * light[0] + matrix_[c][1] * light[1] + matrix_[c][2] * light[2];
      }
      const float gain = roll_off(std::ranges::max(shown));
      for (const float value : shown) *rgb++ = srgb_level(value * gain);
    }
  }

 private:
  /// An HLG display applies a gamma of 1.2 to the scene's luminance.
  Rgb displayed(Rgb light) const {
    if (!is_hlg_) return light;
    const float luminance = 0.2627F * light[0] + 0.6780F * light[1] + 0.0593F * light[2];
    const float gain = kHlgPeak * std::pow(luminance, 0.2F);
    return {light[0] * gain, light[1] * gain, light[2] * gain};
  }

  /// The gain that bends highlights, by Reinhard's curve, so that the picture's peak is white.
  float roll_off(float light) const {
    constexpr float kKnee = 0.5F;
    if (peak_ <= 1 || light <= kKnee) return 1;
    const float over = (light - kKnee) / (1 - kKnee);
    const float reach = (peak_ - kKnee) / (1 - kKnee);
    return (kKnee + (1 - kKnee) * over * (1 + over / (reach * reach)) / (1 + over)) / light;
  }

  int channels_;
  bool is_hlg_;
  Matrix matrix_ = kSame;
  std::vector<float> light_ = std::vector<float>(65536);
  float peak_ = 1;
};

}  // namespace

ToSrgb conversion_by_coding(const Raster& raster) {
  const auto [primaries, transfer] = raster.coding;
  const bool counts = primaries == ColorCoding::kBt2020 || transfer == ColorCoding::kLinear ||
                      raster.coding.is_hdr();
  return counts && raster.colors != Colors::kCmyk ? ToSrgb(Conversion(raster)) : nullptr;
}

}  // namespace besra
