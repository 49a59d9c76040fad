#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "core/file.hpp"
#include "runtime/image_runner.hpp"

namespace besra::cli {

/// Takes image files through clones of a detector, a batch to each in turn. On a GPU, one batch is
/// decoded or uploaded while another is computed.
class FileLanes {
 public:
  /// `paths` must outlive this.
  FileLanes(const ImageRunner& detector, std::span<const fs::path> paths, std::size_t batch_size,
            DetectOptions options);

  /// The next file's detections. Nothing for one that has several pages or has failed, or whose
  /// neighbour has: the caller reads those itself.
  std::optional<Detections> next();

 private:
  using Outcome = std::optional<Detections>;
  std::vector<Outcome> run(ImageRunner& detector, std::span<const fs::path> paths) const;

  std::span<const fs::path> waiting_;
  std::size_t batch_size_;
  DetectOptions options_;
  std::deque<ImageRunner> clones_;
  std::size_t started_ = 0;
  std::deque<std::future<std::vector<Outcome>>> running_;
  std::deque<Outcome> finished_;
};

}  // namespace besra::cli
