#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/error.hpp"
#include "image/codecs.hpp"
#include "image/pixel_format.hpp"

namespace besra {

/// Of an animation, this gives the first frame.
StoredImage decode_webp(FileBytes file) {
  const WebPData data{file.data(), file.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> container(
      WebPDemuxPartial(&data, &state), WebPDemuxDelete);
  require(state != WEBP_DEMUX_PARSE_ERROR, "the file is damaged");
  require(container && state == WEBP_DEMUX_DONE, "the file is cut short");
  const std::uint32_t width = WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH);
  const std::uint32_t height = WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT);
  check_image_size(width, height);

  WebPIterator frame;
  require(WebPDemuxGetFrame(container.get(), 1, &frame) != 0, "the file holds no picture");
  require(frame.x_offset + frame.width <= width && frame.y_offset + frame.height <= height,
          "the first frame lies outside the picture");
  StoredImage stored{Image(static_cast<int>(width), static_cast<int>(height))};
  const auto out = stored.image.pixels().subspan(
      3 * (static_cast<std::size_t>(frame.y_offset) * width + frame.x_offset));
  const bool decoded = WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, out.data(),
                                         out.size(), static_cast<int>(3 * width)) != nullptr;
  WebPDemuxReleaseIterator(&frame);
  require(decoded, "the picture's data is damaged");

  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(container.get(), "EXIF", 1, &exif) != 0) {
    stored.orientation = exif_orientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return stored;
}

}  // namespace besra
