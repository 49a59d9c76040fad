#include "file_lanes.hpp"

#include "core/error.hpp"

namespace besra::cli {
namespace {

constexpr std::size_t kLanes = 4;

}  // namespace

FileLanes::FileLanes(const ImageRunner& detector, std::span<const fs::path> paths,
                     std::size_t batch_size, DetectOptions options)
    : waiting_(paths), batch_size_(batch_size), options_(std::move(options)) {
  while (clones_.size() < kLanes && clones_.size() * batch_size < paths.size()) {
    try {
      clones_.emplace_back(detector);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOutOfMemory || clones_.empty()) throw;
      break;
    }
  }
}

std::optional<Detections> FileLanes::next() {
  const auto fill_lanes = [this] {
    while (!waiting_.empty() && running_.size() < clones_.size()) {
      const auto batch = waiting_.first(std::min(batch_size_, waiting_.size()));
      waiting_ = waiting_.subspan(batch.size());
      ImageRunner& clone = clones_[started_++ % clones_.size()];
      running_.push_back(
          std::async(std::launch::async, &FileLanes::run, this, std::ref(clone), batch));
    }
  };
  if (finished_.empty()) {
    fill_lanes();
    auto first = std::move(running_.front());
    running_.pop_front();
    std::ranges::move(first.get(), std::back_inserter(finished_));
    fill_lanes();
  }
  Outcome outcome = std::move(finished_.front());
  finished_.pop_front();
  return outcome;
}

std::vector<FileLanes::Outcome> FileLanes::run(ImageRunner& detector,
                                               std::span<const fs::path> paths) const {
  std::vector<Outcome> outcomes(paths.size());
  try {
    std::vector<Bytes> files;
    std::vector<std::span<const std::byte>> contents;
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < paths.size(); ++i) {
      const Bytes& file = files.emplace_back(map_file(paths[i]));
      if (ImageReader(file.span).page_count() > 1) continue;
      contents.push_back(file.span);
      places.push_back(i);
    }
    std::vector<Detections> found = detector.detect_encoded(contents, options_);
    for (std::size_t i = 0; i < found.size(); ++i) outcomes[places[i]] = std::move(found[i]);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDeviceLost) throw;
  }
  return outcomes;
}

}  // namespace besra::cli
