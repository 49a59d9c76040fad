#include <lcms2.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "image/color.hpp"

namespace besra {
namespace {

using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using Transform = std::shared_ptr<void>;

/// From 16 bits to 8-bit sRGB. Null if the profile is damaged or is for other channels.
Transform make_transform(FileBytes bytes, int channels, cmsUInt32Number flags) {
  const Profile profile(cmsOpenProfileFromMem(bytes.data(), bytes.size()), cmsCloseProfile);
  const Profile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  if (!profile || !srgb) return nullptr;
  const cmsUInt32Number format =
      channels == 1 ? TYPE_GRAY_16 : (channels == 3 ? TYPE_RGB_16 : TYPE_CMYK_16);
  cmsHTRANSFORM transform =
      cmsCreateTransform(profile.get(), format, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, flags);
  return transform == nullptr ? nullptr : Transform(transform, cmsDeleteTransform);
}

bool is_far_from_srgb(FileBytes profile, int channels) {
  const Transform transform = make_transform(profile, channels, cmsFLAGS_NOOPTIMIZE);
  if (!transform) return false;
  if (channels == 4) return true;
  // Muted colours, such as most of a photo has. Adobe RGB and a gamma of 1.8 move them by 20
  // levels at most, ProPhoto RGB and linear light by 40 or more.
  constexpr int kVisible = 30;
  constexpr std::array<int, 3> kProbes[] = {{144, 112, 112}, {112, 144, 112}, {112, 112, 144}};
  return std::ranges::any_of(kProbes, [&](const std::array<int, 3>& probe) {
    std::uint16_t stored[3];
    std::uint8_t shown[3];
    for (int c = 0; c < 3; ++c) stored[c] = 257 * probe[c];
    cmsDoTransform(transform.get(), stored, shown, 1);
    for (int c = 0; c < channels; ++c) {
      if (std::abs(shown[c] - probe[c]) > kVisible) return true;
    }
    return false;
  });
}

}  // namespace

bool profile_counts(FileBytes profile, int channels) {
  if (profile.empty()) return false;
  // The photos of a folder carry a few profiles between them, and are read on many threads.
  struct Verdict {
    std::vector<std::uint8_t> profile;
    int channels;
    bool counts;
  };
  constexpr std::size_t kKept = 8;
  static std::mutex mutex;
  static std::deque<Verdict> latest;
  std::unique_lock lock(mutex);
  for (const Verdict& known : latest) {
    if (known.channels == channels && std::ranges::equal(profile, known.profile)) {
      return known.counts;
    }
  }
  lock.unlock();
  const bool counts = is_far_from_srgb(profile, channels);
  lock.lock();
  if (latest.size() == kKept) latest.pop_back();
  latest.push_front({{profile.begin(), profile.end()}, channels, counts});
  return counts;
}

ToSrgb conversion_to_srgb(const Raster& raster) {
  const int channels = raster.color_count();
  if (raster.coding.is_hdr() || raster.profile.empty()) return conversion_by_coding(raster);
  if (!profile_counts(raster.profile, channels)) return nullptr;
  // The library's quicker table is too coarse in the shadows of linear light.
  const Transform transform =
      make_transform(raster.profile, channels,
                     channels == 4 ? cmsFLAGS_BLACKPOINTCOMPENSATION : cmsFLAGS_NOOPTIMIZE);
  if (!transform) return nullptr;
  return [transform, channels](std::span<const std::uint16_t> colors, std::uint8_t* rgb) {
    cmsDoTransform(transform.get(), colors.data(), rgb, colors.size() / channels);
  };
}

}  // namespace besra
