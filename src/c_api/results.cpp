// The structs that Besra hands out.
#include "c_api/handles.hpp"

namespace besra::c_api {
namespace {

// C reads these as arrays of their numbers.
static_assert(sizeof(RotatedBox) == 5 * sizeof(float) && sizeof(Keypoint) == 3 * sizeof(float));
static_assert(sizeof(Range<int>) == 2 * sizeof(int32_t) &&
              sizeof(Range<Size>) == 4 * sizeof(int32_t));

besra_detection c_view(const Detection& d) {
  besra_detection view{.struct_size = sizeof view,
                       .class_id = d.class_id,
                       .score = d.score,
                       .label = d.label.c_str(),
                       .box = {d.box.x1, d.box.y1, d.box.x2, d.box.y2},
                       .rotated = d.rotated ? &d.rotated->cx : nullptr,
                       .keypoints = reinterpret_cast<const float*>(d.keypoints.data()),
                       .keypoint_count = d.keypoints.size(),
                       .track_id = d.track_id.value_or(0)};
  if (d.mask) {
    view.mask = d.mask->pixels.data();
    view.mask_rect = {d.mask->left, d.mask->top, d.mask->width, d.mask->height};
  }
  return view;
}

Detection from_c(const besra_detection& view) {
  Detection d{.class_id = view.class_id,
              .label = view.label != nullptr ? view.label : std::to_string(view.class_id),
              .score = view.score,
              .box = {view.box[0], view.box[1], view.box[2], view.box[3]}};
  if (view.track_id != 0) d.track_id = view.track_id;
  if (const float* r = view.rotated) d.rotated = {r[0], r[1], r[2], r[3], r[4]};
  const auto numbers = array_of(view.keypoints, 3 * view.keypoint_count, "keypoints");
  for (std::size_t i = 0; i < numbers.size(); i += 3)
    d.keypoints.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
  if (view.mask != nullptr) {
    const auto [left, top, width, height] = view.mask_rect;
    require(width >= 0 && height >= 0, ErrorCode::kInvalidArgument, "a mask cannot be {}x{}", width,
            height);
    d.mask = {left, top, width, height, {view.mask, view.mask + int64_t{width} * height}};
  }
  return d;
}

template <class T>
std::vector<const T*> pointers_to(const std::vector<T>& items) {
  std::vector<const T*> pointers;
  pointers.reserve(items.size());
  for (const T& item : items) pointers.push_back(&item);
  return pointers;
}

class HeldModelInfo : public besra_model_info {
 public:
  explicit HeldModelInfo(ModelInfo info)
      : besra_model_info{sizeof(besra_model_info)},
        info_(std::move(info)),
        labels_(c_strings(info_.labels)) {
    for (const auto* list : {&info_.inputs, &info_.outputs}) {
      for (const TensorInfo& t : *list)
        views_.push_back(describe(t.name.c_str(), t.dtype, t.shape));
    }
    pointers_ = pointers_to(views_);
    inputs = pointers_.data();
    input_count = info_.inputs.size();
    outputs = inputs + input_count;
    output_count = info_.outputs.size();
    labels = labels_.data();
    label_count = labels_.size();
    batch_ranges = reinterpret_cast<const int32_t*>(info_.allowed.batches.data());
    batch_range_count = info_.allowed.batches.size();
    size_ranges = reinterpret_cast<const int32_t*>(info_.allowed.sizes.data());
    size_range_count = info_.allowed.sizes.size();
    if (const auto& detector = info_.detector) {
      family = detector->family.c_str();
      input_width = detector->input_size.width;
      input_height = detector->input_size.height;
      stride = detector->stride;
      max_batch = detector->max_batch;
      max_detections = detector->max_detections;
      top_k = detector->top_k;
      takes_prompts = detector->takes_prompts ? 1 : 0;
      keypoint_count = detector->keypoint_count;
      has_masks = detector->has_masks ? 1 : 0;
      has_rotated_boxes = detector->has_rotated_boxes ? 1 : 0;
    }
  }

 private:
  ModelInfo info_;
  std::vector<const char*> labels_;
  std::vector<besra_tensor_info> views_;
  std::vector<const besra_tensor_info*> pointers_;
};

besra_timing c_timing(const Timing& t) { return {t.mean, t.median, t.p90, t.p99}; }

}  // namespace

HeldDetections::HeldDetections(Detections found)
    : besra_detections{sizeof(besra_detections), nullptr, found.size(), found.width, found.height,
                       found.truncated},
      found_(std::move(found)) {
  views_.reserve(count);
  for (const Detection& detection : found_) views_.push_back(c_view(detection));
  pointers_ = pointers_to(views_);
  items = pointers_.data();
}

Detections detections_of(const besra_detections* given) {
  const besra_detections view = read_struct(given, "detections");
  Detections found{.width = view.width, .height = view.height, .truncated = view.truncated != 0};
  for (const besra_detection* item : array_of(view.items, view.count, "items"))
    found.items.push_back(from_c(read_struct(item, "detection")));
  return found;
}

besra_model_info* new_model_info(ModelInfo info) { return new HeldModelInfo(std::move(info)); }

void write_statistics(const Statistics& from, besra_statistics* statistics) {
  *statistics = {read_struct(statistics, "statistics").struct_size,
                 from.calls,
                 c_timing(from.preprocess),
                 c_timing(from.network),
                 c_timing(from.postprocess),
                 c_timing(from.total)};
}

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

}  // namespace besra::c_api

void besra_detections_destroy(besra_detections* detections) {
  delete static_cast<besra::c_api::HeldDetections*>(detections);
}

void besra_model_info_destroy(besra_model_info* info) {
  delete static_cast<besra::c_api::HeldModelInfo*>(info);
}
