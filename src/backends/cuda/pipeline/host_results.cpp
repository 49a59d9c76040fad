#include "backends/cuda/pipeline/host_results.hpp"

#include <cstring>

namespace besra::cuda {
namespace {

constexpr auto kPixelsOfByte = [] {
  std::array<std::array<std::uint8_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) table[byte][bit] = byte >> bit & 1;
  }
  return table;
}();

/// Gives a mask the pixels that `patches` has as bits.
void unpack(const std::uint32_t* patches, Mask& mask) {
  // A row's last patch runs over into the next row, or into spare bytes after the last.
  const std::size_t size = static_cast<std::size_t>(mask.width) * mask.height;
  mask.pixels.assign(size + kPatchSide, 0);
  const std::size_t columns = patches_along(mask.width);
  for (std::size_t y = 0; y < static_cast<std::size_t>(mask.height); ++y) {
    const std::uint32_t* words = patches + y / kPatchSide * columns * kPatchSide + y % kPatchSide;
    std::uint8_t* pixels = &mask.pixels[y * mask.width];
    for (std::size_t x = 0; x < columns * kPatchSide; x += kPatchSide) {
      const std::uint32_t bits = words[x];
      for (int i = 0; bits != 0 && i < kPatchSide; i += 8) {
        std::memcpy(pixels + x + i, kPixelsOfByte[bits >> i & 0xff].data(), 8);
      }
    }
  }
  mask.pixels.resize(size);
}

template <class T, class Element>
T element_at(const Element* array, int64_t place) {
  T value;
  std::memcpy(static_cast<void*>(&value), array + place * (sizeof(T) / sizeof(Element)), sizeof(T));
  return value;
}

/// What the GPU has written is in no cache, and misses one after another would take most of the
/// time.
template <class T>
void prefetch(const T* array, int64_t first, int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(T);
  for (int64_t i = 0; i < count; i += kLine) __builtin_prefetch(array + first + i);
}

void for_each_on(HostThreads& threads, bool pays, int64_t count,
                 const std::function<void(int64_t)>& task) {
  if (pays) return threads.for_each(count, task);
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace

const ResultArrays& HostResults::prepare(const ResultParts& parts, int64_t images, int capacity,
                                         const Stream& stream) {
  if (mask_bytes_taken_.size() == 0) {
    mask_bytes_taken_ = DeviceMemory(sizeof *arrays_.mask_bytes_taken);
    stream.fill(mask_bytes_taken_.address(), 0, mask_bytes_taken_.size());
  }
  images_ = images;
  keypoint_count_ = parts.keypoint_count;
  arrays_ = {.capacity = capacity,
             .mask_capacity = parts.has_masks ? mask_bytes_ : 0,
             .mask_bytes_taken = as_pointer<unsigned long long>(mask_bytes_taken_.address())};
  const int64_t places = images * capacity;
  lay_out(memory_, stream, [&](ArrayLayout& layout) {
    layout.add(arrays_.counts, images);
    layout.add(arrays_.truncated, images);
    layout.add(arrays_.lacks_room, images);
    layout.add(arrays_.boxes, 4 * places);
    layout.add(arrays_.scores, places);
    layout.add(arrays_.class_ids, places);
    layout.add(arrays_.rotated, parts.has_rotated_boxes ? 5 * places : 0);
    layout.add(arrays_.keypoints, 3 * places * parts.keypoint_count);
    layout.add(arrays_.mask_rects, parts.has_masks ? 4 * places : 0);
    layout.add(arrays_.mask_offsets, parts.has_masks ? places : 0);
    layout.add(arrays_.mask_pixels, arrays_.mask_capacity);
  });
  return arrays_;
}

void HostResults::allocate(std::span<Detections> results) const {
  for (std::size_t image = 0; image < std::min(results.size(), last_counts_.size()); ++image) {
    results[image].items.resize(last_counts_[image]);
    if (keypoint_count_ == 0) continue;
    for (Detection& detection : results[image].items) detection.keypoints.resize(keypoint_count_);
  }
}

bool HostResults::grow_if_full() {
  const bool lacks_places = std::any_of(arrays_.lacks_room, arrays_.lacks_room + images_,
                                        [](int flag) { return flag != 0; });
  if (lacks_places) room_ *= 8;
  int64_t bytes = 0;
  for (int64_t image = 0; arrays_.mask_rects != nullptr && image < images_; ++image) {
    for (int i = 0; i < arrays_.counts[image]; ++i) {
      const auto rect = element_at<PixelRect>(arrays_.mask_rects, image * arrays_.capacity + i);
      bytes += int64_t{kPatchBytes} * patches_of(rect);
    }
  }
  if (bytes <= mask_bytes_) return lacks_places;
  mask_bytes_ = 2 * bytes;
  return true;
}

void HostResults::read(std::span<Detections> results, std::span<const std::string> labels,
                       HostThreads& threads) {
  // Waking other threads takes as long as this many detections.
  constexpr int kFewDetections = 2000;
  last_counts_.resize(results.size());
  int64_t detections = 0;
  for (int64_t image = 0; image < std::ssize(results); ++image) {
    detections += last_counts_[image] = std::max(arrays_.counts[image], 0);
  }
  for_each_on(threads, detections > kFewDetections, std::ssize(results),
              [&](int64_t image) { read_image(image, results[image], labels); });
  if (arrays_.mask_rects != nullptr) read_masks(results, threads);
}

void HostResults::read_image(int64_t image, Detections& result,
                             std::span<const std::string> labels) const {
  result.truncated = arrays_.truncated[image] != 0;
  result.items.resize(last_counts_[image]);
  // A caller who keeps its results should not keep the memory of a wrong guess too.
  if (result.items.capacity() > 2 * result.items.size()) result.items.shrink_to_fit();
  int64_t place = image * arrays_.capacity;
  prefetch(arrays_.class_ids, place, last_counts_[image]);
  prefetch(arrays_.scores, place, last_counts_[image]);
  prefetch(arrays_.boxes, 4 * place, int64_t{4} * last_counts_[image]);
  for (Detection& detection : result.items) {
    detection.class_id = arrays_.class_ids[place];
    set_label(detection, labels);
    detection.score = arrays_.scores[place];
    detection.box = element_at<Box>(arrays_.boxes, place);
    if (arrays_.rotated != nullptr)
      detection.rotated = element_at<RotatedBox>(arrays_.rotated, place);
    if (keypoint_count_ > 0) detection.keypoints.resize(keypoint_count_);
    for (int k = 0; k < keypoint_count_; ++k) {
      detection.keypoints[k] = element_at<Keypoint>(arrays_.keypoints, place * keypoint_count_ + k);
    }
    ++place;
  }
}

void HostResults::read_masks(std::span<Detections> results, HostThreads& threads) const {
  // Waking other threads takes as long as this many pixels.
  constexpr int64_t kFewPixels = 1 << 19;
  std::vector<std::pair<Mask*, const std::uint32_t*>> masks;
  int64_t pixels = 0;
  for (int64_t image = 0; image < std::ssize(results); ++image) {
    int64_t place = image * arrays_.capacity;
    for (Detection& detection : results[image].items) {
      const auto [left, top, width, height] = element_at<PixelRect>(arrays_.mask_rects, place);
      const auto* bits = arrays_.mask_pixels + arrays_.mask_offsets[place++];
      detection.mask = Mask{left, top, width, height};
      masks.emplace_back(&*detection.mask, reinterpret_cast<const std::uint32_t*>(bits));
      pixels += int64_t{width} * height;
    }
  }
  for_each_on(threads, pixels > kFewPixels, std::ssize(masks),
              [&](int64_t i) { unpack(masks[i].second, *masks[i].first); });
}

}  // namespace besra::cuda
