#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "besra/api.hpp"
#include "besra/detection.hpp"
#include "besra/frame.hpp"
#include "besra/model_info.hpp"
#include "besra/model_source.hpp"
#include "besra/options.hpp"

namespace besra {

/// Images in, detections out. Any number of threads may call one detector: they take turns.
/// Clones run at the same time.
class BESRA_API Detector {
 public:
  explicit Detector(const ModelSource& model, const Options& options = {});
  Detector(Detector&&) noexcept;
  Detector& operator=(Detector&&) noexcept;
  ~Detector();

  Detections detect(const ImageView& image, const DetectOptions& options = {}) const;
  Detections detect(const Image& image, const DetectOptions& options = {}) const {
    return detect(ImageView(image), options);
  }
  /// One result an image, in order. The images may differ in size and format.
  std::vector<Detections> detect(std::span<const ImageView> images,
                                 const DetectOptions& options = {}) const;
  std::vector<Detections> detect(std::span<const Image> images,
                                 const DetectOptions& options = {}) const {
    return detect(std::vector<ImageView>(images.begin(), images.end()), options);
  }
  /// The same, each with its own crop and pre-processing.
  Detections detect(const Frame& frame, const DetectOptions& options = {}) const;
  std::vector<Detections> detect(std::span<const Frame> frames,
                                 const DetectOptions& options = {}) const;
  /// The same for the contents of image files. A GPU decodes the JPEG files among them.
  std::vector<Detections> detect_encoded(std::span<const std::span<const std::byte>> files,
                                         const DetectOptions& options = {}) const;

  /// Puts the detection of images in GPU memory on a CUDA stream (a cudaStream_t), and returns
  /// without waiting for it. The pixels and `results` must last until the stream has done the work.
  void enqueue(std::span<const ImageView> images, const DeviceDetections& results, void* stream,
               const DetectOptions& options = {}) const;

  DetectorInfo info() const;
  /// Class names by class id. For a model that takes prompts they are its default ones, if any.
  const std::vector<std::string>& labels() const;
  Statistics statistics() const;
  void reset_statistics() const;
  /// Frees the buffers and plans that calls have made. The next call makes them again.
  void release_buffers() const;
  /// A detector with its own buffers and threads or stream, which shares this one's weights.
  Detector clone() const;

 private:
  friend class ImageRunner;
  class Impl;
  explicit Detector(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace besra
