#pragma once

#include <deque>
#include <future>
#include <vector>

#include "besra/image.hpp"
#include "core/file.hpp"
#include "image/folder.hpp"

namespace besra {

/// Decodes the next few images on other threads while the caller works.
class ReadAhead {
 public:
  /// `paths` must outlive this. At least `depth` images are read ahead.
  ReadAhead(const std::vector<fs::path>& paths, std::size_t depth);

  /// The next image, or its error thrown.
  Image next();

 private:
  const std::vector<fs::path>& paths_;
  std::size_t depth_;
  std::size_t started_ = 0;
  std::deque<std::future<Image>> pending_;
};

}  // namespace besra
