#include "besra/detector.hpp"

#include "formats/open.hpp"
#include "runtime/image_runner.hpp"

namespace besra {

class Detector::Impl : public ImageRunner {
 public:
  using ImageRunner::ImageRunner;
};

const ImageRunner& ImageRunner::of(const Detector& detector) { return *detector.impl_; }

Detector::Detector(const ModelSource& model, const Options& options)
    : impl_(std::make_unique<Impl>(open_model(model, options))) {}
Detector::Detector(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Detector::Detector(Detector&&) noexcept = default;
Detector& Detector::operator=(Detector&&) noexcept = default;
Detector::~Detector() = default;

Detections Detector::detect(const ImageView& image, const DetectOptions& options) const {
  return std::move(impl_->detect(std::span(&image, 1), options).front());
}

std::vector<Detections> Detector::detect(std::span<const ImageView> images,
                                         const DetectOptions& options) const {
  return impl_->detect(images, options);
}

Detections Detector::detect(const Frame& frame, const DetectOptions& options) const {
  return std::move(impl_->detect(std::span(&frame, 1), options).front());
}

std::vector<Detections> Detector::detect(std::span<const Frame> frames,
                                         const DetectOptions& options) const {
  return impl_->detect(frames, options);
}

std::vector<Detections> Detector::detect_encoded(std::span<const std::span<const std::byte>> files,
                                                 const DetectOptions& options) const {
  return impl_->detect_encoded(files, options);
}

void Detector::enqueue(std::span<const ImageView> images, const DeviceDetections& results,
                       void* stream, const DetectOptions& options) const {
  impl_->enqueue(images, results, stream, options);
}

DetectorInfo Detector::info() const { return impl_->info(); }

const std::vector<std::string>& Detector::labels() const { return impl_->model().labels; }

Statistics Detector::statistics() const { return impl_->times().statistics(); }
void Detector::reset_statistics() const { impl_->times().reset(); }
void Detector::release_buffers() const { impl_->release_buffers(); }

Detector Detector::clone() const { return Detector(std::make_unique<Impl>(*impl_)); }

}  // namespace besra
