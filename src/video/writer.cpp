#include <cmath>

#include "besra/video.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "core/url.hpp"
#include "video/files_in_use.hpp"
#include "video/module.hpp"

namespace besra {

class VideoWriter::Impl {
 public:
  std::string name;
  std::unique_ptr<video::Encoder> encoder;
  bool has_frames = false;

  /// The encoder, which is given back only if it does not fail: its file would have a gap.
  std::unique_ptr<video::Encoder> take() {
    require(encoder != nullptr, ErrorCode::kInvalidArgument, "{}: is finished, or has failed",
            name);
    return std::move(encoder);
  }
};

VideoWriter::VideoWriter(const fs::path& path) : impl_(std::make_unique<Impl>()) {
  impl_->name = path.string();
  refuse_url(impl_->name);
  require(lowercase(path.extension().string()) == ".mp4", ErrorCode::kInvalidArgument,
          "{}: a video's name must end in .mp4", impl_->name);
  impl_->encoder = video::ffmpeg_module().open_encoder(path);
}

VideoWriter::VideoWriter(VideoWriter&&) noexcept = default;
VideoWriter& VideoWriter::operator=(VideoWriter&&) noexcept = default;
VideoWriter::~VideoWriter() = default;

void VideoWriter::write(const Image& picture, double time) {
  require(!picture.pixels().empty(), ErrorCode::kInvalidArgument, "{}: the picture has no pixels",
          impl_->name);
  constexpr double kLongest = 1e10;
  require(std::abs(time) < kLongest, ErrorCode::kInvalidArgument, "{}: a frame's time cannot be {}",
          impl_->name, time);
  // Only now, since the reader may be made after the writer.
  if (!impl_->has_frames) video::FilesInUse::check(impl_->name);
  impl_->has_frames = true;
  auto encoder = impl_->take();
  encoder->write(picture, time);
  impl_->encoder = std::move(encoder);
}

void VideoWriter::finish() { impl_->take()->finish(); }

}  // namespace besra
