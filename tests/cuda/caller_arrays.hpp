#pragma once

#include <gtest/gtest.h>

#include "cuda/device_tensor.hpp"
#include "detect/stages.hpp"

namespace besra::test {

/// All the arrays that a caller of enqueue() may have, full of rubbish at first.
class CallerArrays {
 public:
  CallerArrays(const ResultParts& parts, int images, int capacity, int64_t mask_capacity = 0)
      : arrays_{.capacity = capacity,
                .keypoint_count = parts.keypoint_count,
                .mask_capacity = mask_capacity} {
    const int64_t places = int64_t{images} * capacity;
    add(arrays_.counts, images);
    add(arrays_.truncated, images);
    add(arrays_.boxes, 4 * places);
    add(arrays_.scores, places);
    add(arrays_.class_ids, places);
    add(arrays_.rotated, parts.has_rotated_boxes ? 5 * places : 0);
    add(arrays_.keypoints, 3 * places * parts.keypoint_count);
    if (!parts.has_masks) return;
    add(arrays_.mask_pixels, images * mask_capacity);
    add(arrays_.mask_rects, 4 * places);
    add(arrays_.mask_offsets, places);
  }

  const DeviceDetections& get() const { return arrays_; }

  /// A mask that had no room has no pixels. It expects the places past the count to be blank.
  Detections read(int image, Size size, const cuda::Stream& stream) const {
    const auto part = [&]<class T>(const T* array, int64_t each) {
      std::vector<T> values(array == nullptr ? 0 : each);
      if (array == nullptr) return values;
      stream.download(std::as_writable_bytes(std::span(values)),
                      reinterpret_cast<cuda::Address>(array + image * each));
      stream.synchronize();
      return values;
    };
    const int count = part(arrays_.counts, 1)[0];
    const auto by_place = [&]<class T>(const T* array, int each, T blank = 0) {
      std::vector<T> values = part(array, int64_t{each} * arrays_.capacity);
      for (std::size_t i = count * each; i < values.size(); ++i) EXPECT_EQ(values[i], blank);
      return values;
    };
    const auto boxes = by_place(arrays_.boxes, 4);
    const auto scores = by_place(arrays_.scores, 1);
    const auto class_ids = by_place(arrays_.class_ids, 1, -1);
    const auto rotated = by_place(arrays_.rotated, 5);
    const auto points = by_place(arrays_.keypoints, 3 * arrays_.keypoint_count);
    const auto rects = by_place(arrays_.mask_rects, 4);
    const auto offsets = by_place(arrays_.mask_offsets, 1);
    const auto pixels = part(arrays_.mask_pixels, arrays_.mask_capacity);

    Detections result{{}, size.width, size.height, part(arrays_.truncated, 1)[0] != 0};
    for (int i = 0; i < count; ++i) {
      const float* box = &boxes[4 * i];
      Detection& d = result.items.emplace_back(Detection{
          .class_id = class_ids[i], .score = scores[i], .box = {box[0], box[1], box[2], box[3]}});
      if (!rotated.empty()) {
        const float* own = &rotated[5 * i];
        d.rotated = RotatedBox{own[0], own[1], own[2], own[3], own[4]};
      }
      for (int k = 0; k < arrays_.keypoint_count; ++k) {
        const float* own = &points[3 * (i * arrays_.keypoint_count + k)];
        d.keypoints.push_back({own[0], own[1], own[2]});
      }
      if (rects.empty()) continue;
      const int* rect = &rects[4 * i];
      d.mask = Mask{rect[0], rect[1], rect[2], rect[3]};
      if (offsets[i] < 0) continue;
      d.mask->pixels.assign(pixels.begin() + offsets[i],
                            pixels.begin() + offsets[i] + rect[2] * rect[3]);
    }
    return result;
  }

 private:
  template <class T>
  void add(T*& array, int64_t count) {
    if (count == 0) return;
    const Tensor rubbish(DType::kU8, {count * int64_t{sizeof(T)}});
    std::ranges::fill(rubbish.values<std::uint8_t>(), 0x55);
    array = static_cast<T*>(memory_.emplace_back(to_device(rubbish)).data());
  }

  DeviceDetections arrays_;
  std::vector<Tensor> memory_;
};

}  // namespace besra::test
