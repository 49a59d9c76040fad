#include "video/ffmpeg/tone_map.hpp"

#include "image/raster/hdr.hpp"

namespace besra::video {
namespace {

using namespace hdr;

constexpr double kHlgGamma = 1.2;  ///< For kHlgPeak.
constexpr double kGamma = 2.4;     ///< BT.1886.

/// BT.2390's curve, which leaves all below a knee as it is, and brings `peak` down to white.
double compressed(double light, double peak) {
  if (peak <= kWhite) return std::min(light, kWhite);
  const double top = pq_of_light(peak);
  const double white = pq_of_light(kWhite) / top;
  const double knee = 1.5 * white - 0.5;
  const double code = std::min(pq_of_light(light) / top, 1.0);
  if (code <= knee) return light;
  const double t = (code - knee) / (1 - knee);
  const double bent = (2 * t * t * t - 3 * t * t + 1) * knee +
                      (t * t * t - 2 * t * t + t) * (1 - knee) +
                      (3 * t * t - 2 * t * t * t) * white;
  return light_of_pq(bent * top);
}

std::array<float, 9> matrix_to_bt709(AVColorPrimaries primaries) {
  if (primaries == AVCOL_PRI_BT2020) {
    return {1.6605F, -0.5876F, -0.0728F, -0.1246F, 1.1329F, -0.0083F, -0.0182F, -0.1006F, 1.1187F};
  }
  if (primaries == AVCOL_PRI_SMPTE432)
    return {1.2249F, -0.2249F, 0, -0.0421F, 1.0421F, 0, -0.0196F, -0.0786F, 1.0983F};
  return {1, 0, 0, 0, 1, 0, 0, 0, 1};
}

}  // namespace

bool ToneMap::is_hdr(const AVFrame& frame) {
  return frame.color_trc == AVCOL_TRC_SMPTE2084 || frame.color_trc == AVCOL_TRC_ARIB_STD_B67;
}

bool ToneMap::is_needed(const AVFrame& frame) {
  return is_hdr(frame) || frame.color_primaries == AVCOL_PRI_BT2020 ||
         frame.color_primaries == AVCOL_PRI_SMPTE432;
}

ToneMap::ToneMap(const Signal& signal)
    : signal_(signal), to_bt709_(matrix_to_bt709(signal.primaries)) {
  const bool is_pq = signal.transfer == AVCOL_TRC_SMPTE2084;
  const bool is_hlg = signal.transfer == AVCOL_TRC_ARIB_STD_B67;
  const double peak = is_pq ? std::clamp(signal.peak, kWhite, kPqPeak) : is_hlg ? kHlgPeak : kWhite;
  peak_ = static_cast<float>(peak / kWhite);
  for (int i = 0; i < kSteps; ++i) {
    const double code = static_cast<double>(i) / (kSteps - 1);
    const double square = std::max(code * code, 1e-9);
    linear_[i] = is_pq    ? light_of_pq(code) / kWhite
                 : is_hlg ? scene_light_of_hlg(code)
                          : std::pow(code, kGamma);
    hlg_gain_[i] = peak_ * std::pow(square, kHlgGamma - 1);
    compression_[i] = compressed(square * peak, peak) / kWhite;
    encoded_[i] = std::lround(255 * std::pow(code * code, 1 / kGamma));
  }
}

void ToneMap::apply(const AVFrame& from, AVFrame& to) const {
  const auto step = [](float share) {
    return (static_cast<int>(std::sqrt(std::min(share, 1.0F)) * (2 * (kSteps - 1))) + 1) / 2;
  };
  const bool is_hlg = signal_.transfer == AVCOL_TRC_ARIB_STD_B67;
  const std::array<float, 9> m = to_bt709_;
  const float per_peak = 1 / peak_;
  for (std::ptrdiff_t y = 0; y < from.height; ++y) {
    const auto* in = reinterpret_cast<const std::uint16_t*>(from.data[0] + y * from.linesize[0]);
    std::uint8_t* out = to.data[0] + y * to.linesize[0];
    for (int x = 0; x < from.width; ++x, in += 3, out += 3) {
      const float r = linear_[in[0] >> 4], g = linear_[in[1] >> 4], b = linear_[in[2] >> 4];
      const float gain = is_hlg ? hlg_gain_[step(0.2627F * r + 0.6780F * g + 0.0593F * b)] : 1;
      const std::array<float, 3> light{std::max(m[0] * r + m[1] * g + m[2] * b, 0.0F),
                                       std::max(m[3] * r + m[4] * g + m[5] * b, 0.0F),
                                       std::max(m[6] * r + m[7] * g + m[8] * b, 0.0F)};
      // All three are scaled alike, which keeps the hue.
      const float most = std::max({light[0], light[1], light[2], 1e-9F});
      const float scale = compression_[step(most * gain * per_peak)] / most;
      for (int c = 0; c < 3; ++c) out[c] = encoded_[step(light[c] * scale)];
    }
  }
}

}  // namespace besra::video
