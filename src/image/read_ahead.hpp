#pragma once

#include <deque>
#include <future>
#include <vector>

#include "besra/image.hpp"
#include "core/file.hpp"

namespace besra {

/// Decodes the next few pictures on other threads while the caller works.
class ReadAhead {
 public:
  /// A file's reader, which is left empty if the file cannot be opened, and its first page.
  struct Opened {
    std::optional<ImageReader> reader;
    std::future<Image> first;
  };

  /// `paths` must outlive this. At least `depth` files are read ahead.
  ReadAhead(const std::vector<fs::path>& paths, std::size_t depth,
            const ImageOptions& options = {});

  static Opened open(const fs::path& path, const ImageOptions& options);

  /// The next file, for a caller that takes every page.
  Opened next_file();
  /// Its only picture, or its error thrown. Which of several pages is meant cannot be told.
  Image next();

 private:
  const std::vector<fs::path>& paths_;
  std::size_t depth_;
  ImageOptions options_;
  std::size_t started_ = 0;
  std::deque<std::future<Opened>> pending_;
};

}  // namespace besra
