#include <algorithm>

#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

struct besra_detector {
  Detector value;
};

namespace {

/// Fills all of `results` with what `detect` finds, or none.
template <class Detect>
besra_status detect_into(besra_detections** results, size_t count, Detect detect) {
  return guarded([&] {
    std::ranges::fill(array_of(results, count, "results"), nullptr);
    std::vector<std::unique_ptr<HeldDetections>> held;
    for (Detections& found : detect()) {
      held.push_back(std::make_unique<HeldDetections>(std::move(found)));
    }
    for (size_t i = 0; i < count; ++i) results[i] = held[i].release();
  });
}

}  // namespace

besra_status besra_detector_create(const besra_model* model, const besra_options* options,
                                   besra_detector** detector) {
  return create(detector, [&] {
    const Options& load = options_of(options, {kLoad, kPictures, kPreprocess, kSelection}).load();
    return new besra_detector{Detector(BESRA_GIVEN(model)->value, load)};
  });
}

besra_status besra_detector_clone(const besra_detector* detector, besra_detector** clone) {
  return create(clone, [&] { return new besra_detector{BESRA_GIVEN(detector)->value.clone()}; });
}

besra_status besra_detector_detect(const besra_detector* detector, const besra_frame* frames,
                                   size_t count, const besra_options* options,
                                   besra_detections** results) {
  return detect_into(results, count, [&] {
    return BESRA_GIVEN(detector)->value.detect(frames_of(frames, count),
                                               options_of(options, {kSelection}).selection());
  });
}

besra_status besra_detector_detect_encoded(const besra_detector* detector, const void* const* files,
                                           const size_t* sizes, size_t count,
                                           const besra_options* options,
                                           besra_detections** results) {
  return detect_into(results, count, [&] {
    std::vector<std::span<const std::byte>> contents(count);
    for (size_t i = 0; i < count; ++i) {
      contents[i] = bytes_at(BESRA_GIVEN(files)[i], BESRA_GIVEN(sizes)[i], "files[i]");
    }
    return BESRA_GIVEN(detector)->value.detect_encoded(
        contents, options_of(options, {kSelection}).selection());
  });
}

besra_status besra_detector_enqueue(const besra_detector* detector, const besra_frame* frames,
                                    size_t count, const besra_options* options,
                                    const besra_device_detections* results, void* stream) {
  return guarded([&] {
    for (const besra_frame& frame : read_structs(frames, count, "frame")) {
      require(!crop_of(frame.crop) && frame.preprocess == nullptr, ErrorCode::kUnsupported,
              "an enqueued frame cannot have `crop` or `preprocess`");
    }
    std::vector<ImageView> images;
    for (const Frame& frame : frames_of(frames, count)) images.push_back(frame.image);
    const besra_device_detections to = read_struct(results, "results");
    BESRA_GIVEN(detector)->value.enqueue(
        images,
        {to.capacity, to.counts, to.boxes, to.scores, to.class_ids, to.truncated, to.rotated,
         to.keypoint_count, to.keypoints, to.mask_capacity, to.mask_pixels, to.mask_rects,
         to.mask_offsets},
        stream, options_of(options, {kSelection}).selection());
  });
}

besra_status besra_detector_get_info(const besra_detector* detector, besra_model_info** info) {
  return create(info, [&] {
    const Detector& value = BESRA_GIVEN(detector)->value;
    return new_model_info({.detector = value.info(), .labels = value.labels()});
  });
}

besra_status besra_detector_get_statistics(const besra_detector* detector,
                                           besra_statistics* statistics) {
  return guarded([&] { write_statistics(BESRA_GIVEN(detector)->value.statistics(), statistics); });
}

besra_status besra_detector_reset_statistics(besra_detector* detector) {
  return guarded([&] { BESRA_GIVEN(detector)->value.reset_statistics(); });
}

besra_status besra_detector_release_buffers(besra_detector* detector) {
  return guarded([&] { BESRA_GIVEN(detector)->value.release_buffers(); });
}

void besra_detector_destroy(besra_detector* detector) { delete detector; }
