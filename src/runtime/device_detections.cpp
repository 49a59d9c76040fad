#include "runtime/device_detections.hpp"

#include "detect/stages.hpp"

namespace besra {

void check_arrays_given(const DeviceDetections& results) {
  require(results.capacity > 0 && results.counts != nullptr && results.boxes != nullptr &&
              results.scores != nullptr && results.class_ids != nullptr,
          ErrorCode::kInvalidArgument,
          "the results need a capacity, and arrays for counts, boxes, scores and class ids");
  const bool wants_masks = results.mask_pixels != nullptr;
  require((results.mask_rects != nullptr) == wants_masks &&
              (results.mask_offsets != nullptr) == wants_masks &&
              (!wants_masks || results.mask_capacity > 0),
          ErrorCode::kInvalidArgument,
          "masks need a mask_capacity, and all of mask_pixels, mask_rects and mask_offsets");
}

void check_arrays_fit(const DeviceDetections& results, const Decoding& decoding) {
  const ResultParts parts = parts_of(decoding);
  require(results.rotated == nullptr || parts.has_rotated_boxes, ErrorCode::kInvalidArgument,
          "the results have an array for rotated boxes, but the model gives none");
  require(results.mask_pixels == nullptr || parts.has_masks, ErrorCode::kInvalidArgument,
          "the results have arrays for masks, but the model gives none");
  require(results.keypoints == nullptr ||
              (results.keypoint_count == parts.keypoint_count && parts.keypoint_count > 0),
          ErrorCode::kInvalidArgument,
          "the results have an array for {} keypoints of each detection, but the model gives {}",
          results.keypoint_count, parts.keypoint_count);
}

}  // namespace besra
