// A Python caller's arrays as DeviceDetections.
#include "core/error.hpp"
#include "native.hpp"

namespace besra::python {
namespace {

constexpr std::int64_t kAnyExtent = -1;

/// The array of that name, or null if it is None. Any extent that `shape` leaves open is filled in.
template <class T>
T* array_named(const nb::dict& arrays, const char* name, const char* dtype,
               std::vector<std::int64_t>& shape) {
  const nb::object given = arrays[name];
  if (given.is_none()) return nullptr;
  nb::ndarray<T, nb::c_contig> array;
  require(nb::try_cast(given, array, false), ErrorCode::kInvalidArgument,
          "`{}` must be a dense, writable array of {}", name, dtype);
  const std::span actual(array.shape_ptr(), array.ndim());
  for (std::size_t axis = 0; axis < std::min(shape.size(), actual.size()); ++axis) {
    if (shape[axis] == kAnyExtent) shape[axis] = actual[axis];
  }
  require(std::ranges::equal(actual, shape), ErrorCode::kInvalidArgument,
          "`{}` must have the shape ({}), not ({})", name, fmt::to_string(fmt::join(shape, ", ")),
          fmt::to_string(fmt::join(actual, ", ")));
  return array.data();
}

}  // namespace

DeviceDetections device_detections_of(const nb::dict& arrays, std::int64_t images) {
  DeviceDetections results;
  // Gives the shape, which is all zeros for None.
  const auto take = [&]<class T>(T*& array, const char* name, std::vector<std::int64_t> shape) {
    const char* dtype = std::is_same_v<T, float> ? "float32"
                        : sizeof(T) == 1         ? "uint8"
                        : sizeof(T) == 4         ? "int32"
                                                 : "int64";
    array = array_named<T>(arrays, name, dtype, shape);
    return array == nullptr ? std::vector<std::int64_t>(shape.size()) : shape;
  };
  const std::int64_t capacity = take(results.scores, "scores", {images, kAnyExtent})[1];
  require(capacity <= std::numeric_limits<int>::max(), ErrorCode::kLimitExceeded,
          "`scores` has too many places for each image: {}", capacity);
  results.capacity = static_cast<int>(capacity);
  take(results.counts, "counts", {images});
  take(results.boxes, "boxes", {images, capacity, 4});
  take(results.class_ids, "class_ids", {images, capacity});
  take(results.truncated, "truncated", {images});
  take(results.rotated, "rotated", {images, capacity, 5});
  results.keypoint_count =
      static_cast<int>(take(results.keypoints, "keypoints", {images, capacity, kAnyExtent, 3})[2]);
  results.mask_capacity = take(results.mask_pixels, "mask_pixels", {images, kAnyExtent})[1];
  take(results.mask_rects, "mask_rects", {images, capacity, 4});
  take(results.mask_offsets, "mask_offsets", {images, capacity});
  return results;
}

}  // namespace besra::python
