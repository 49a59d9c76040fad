#include "image/image_files.hpp"

#include <algorithm>

#include "core/thread_pool.hpp"

namespace besra {

ReadAhead::ReadAhead(const std::vector<fs::path>& paths, std::size_t depth)
    : paths_(paths), depth_(std::max<std::size_t>(depth, available_cores() / 2)) {}

Image ReadAhead::next() {
  while (started_ < paths_.size() && pending_.size() <= depth_) {
    pending_.push_back(
        std::async(std::launch::async, [&path = paths_[started_++]] { return read_image(path); }));
  }
  std::future<Image> first = std::move(pending_.front());
  pending_.pop_front();
  return first.get();
}

}  // namespace besra
