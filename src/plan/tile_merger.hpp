#pragma once

#include <optional>

#include "detect/tiling.hpp"
#include "plan/backend.hpp"

namespace besra {

/// The views of one image in a device's memory, ready to run.
struct TiledImage {
  /// Neighbouring views that one pipeline takes.
  struct Group {
    const DetectionGraph* graph;
    Pipeline* pipeline;
    std::vector<PlacedImage> views;
  };

  TileGrid grid;  ///< In pixels of the image.
  std::vector<Group> groups;
  bool by_class;  ///< These two as in Tiling::merge().
  int limit;
};

/// Runs the views of an image and merges their detections, as Tiling::merge() does, on a device.
class TileMerger {
 public:
  virtual ~TileMerger() = default;
  /// A resolved() image in the device's memory. It is valid until the next call.
  virtual ImageView upload(const ImageView& image) = 0;
  /// The result lacks the image's size. There is none if the device has too little memory to spare
  /// for all the views' detections at once.
  virtual std::optional<Detections> detect(const TiledImage& image, const Selection& selection,
                                           std::span<const std::string> labels,
                                           StageTimes& times) = 0;
  /// As Pipeline::enqueue(), for one image.
  virtual void enqueue(const TiledImage& image, const Selection& selection,
                       const DeviceDetections& results, void* stream) = 0;
};

}  // namespace besra
