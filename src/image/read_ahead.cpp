#include "image/read_ahead.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/thread_pool.hpp"

namespace besra {

ReadAhead::Opened ReadAhead::open(const fs::path& path, const ImageOptions& options) {
  std::optional<ImageReader> reader;
  std::packaged_task<Image()> decode([&] { return *reader.emplace(path, options).next(); });
  decode();
  return {std::move(reader), decode.get_future()};
}

ReadAhead::ReadAhead(const std::vector<fs::path>& paths, std::size_t depth,
                     const ImageOptions& options)
    : paths_(paths),
      depth_(std::max<std::size_t>(depth, available_cores() / 2)),
      options_(options) {}

ReadAhead::Opened ReadAhead::next_file() {
  while (started_ < paths_.size() && pending_.size() <= depth_)
    pending_.push_back(std::async(std::launch::async, open, paths_[started_++], options_));
  std::future<Opened> first = std::move(pending_.front());
  pending_.pop_front();
  return first.get();
}

Image ReadAhead::next() {
  const fs::path& path = paths_[started_ - pending_.size()];
  Opened file = next_file();
  Image image = file.first.get();
  // The first frame of an animation stands for it, as it does in training.
  require(file.reader->page_count() == 1 || file.reader->is_animation(), ErrorCode::kUnsupported,
          "{}: holds {} pages, where one picture is needed", path.string(),
          file.reader->page_count());
  return image;
}

}  // namespace besra
