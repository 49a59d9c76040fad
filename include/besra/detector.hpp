#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "besra/detection.hpp"
#include "besra/device.hpp"
#include "besra/export.hpp"
#include "besra/image.hpp"
#include "besra/model_source.hpp"
#include "besra/options.hpp"

namespace besra {

/// What a detector takes and gives.
struct DetectorInfo {
  std::string family{};    ///< A name from docs/models.md.
  Size input_size{};       ///< 0x0 where it follows each image.
  int stride = 0;          ///< Of the head's coarsest grid, in input pixels; 0 if it has no grids.
  int max_batch = 1;       ///< The most images that run as one.
  int max_detections = 0;  ///< For each image, unless a call says otherwise; 0 for no limit.
};

/// Images in, detections out. Any number of threads may call one detector: they take turns.
/// Clones run at the same time.
class BESRA_API Detector {
 public:
  explicit Detector(const ModelSource& model, const Options& options = {});
  Detector(Detector&&) noexcept;
  Detector& operator=(Detector&&) noexcept;
  ~Detector();

  Detections detect(const ImageView& image, const DetectOptions& options = {}) const;
  /// One result an image, in order. The images may differ in size and format.
  std::vector<Detections> detect(std::span<const ImageView> images,
                                 const DetectOptions& options = {}) const;
  /// The same for the contents of image files. A GPU decodes the JPEG files among them.
  std::vector<Detections> detect_encoded(std::span<const std::span<const std::byte>> files,
                                         const DetectOptions& options = {}) const;

  /// Puts the detection of images in GPU memory on a CUDA stream (a cudaStream_t), and returns
  /// without waiting for it. The pixels and `results` must last until the stream has done the work.
  void enqueue(std::span<const ImageView> images, const DeviceDetections& results, void* stream,
               const DetectOptions& options = {}) const;

  DetectorInfo info() const;
  /// Class names by class id.
  const std::vector<std::string>& labels() const;
  /// A detector with its own buffers and threads or stream, which shares this one's weights.
  Detector clone() const;

 private:
  class Impl;
  explicit Detector(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
