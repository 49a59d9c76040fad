#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

static_assert(BESRA_PIXELS_NV12 == static_cast<int>(PixelFormat::kNv12) &&
              BESRA_PIXELS_AYUV == static_cast<int>(PixelFormat::kAyuv));
static_assert(BESRA_BT709_FULL == static_cast<int>(ColorSpace::kBt709Full));

std::optional<Rect> c_api::crop_of(const besra_rect& rect) {
  const auto [left, top, width, height] = rect;
  if (left == 0 && top == 0 && width == 0 && height == 0) return std::nullopt;
  return Rect{left, top, width, height};
}

std::vector<Frame> c_api::frames_of(const besra_frame* frames, std::size_t count) {
  std::vector<Frame> result;
  for (const besra_frame& given : read_structs(frames, count, "frame")) {
    Frame& frame = result.emplace_back();
    frame.image = {.format = static_cast<PixelFormat>(given.format),
                   .width = given.width,
                   .height = given.height,
                   .color_space = static_cast<ColorSpace>(given.color_space),
                   .on_device = given.on_device != 0};
    for (std::size_t i = 0; i < frame.image.planes.size(); ++i) {
      frame.image.planes[i] = {given.planes[i], given.pitches[i]};
    }
    frame.crop = crop_of(given.crop);
    frame.preprocess = options_of(given.preprocess, {kPreprocess}).load().preprocess;
  }
  return result;
}

besra_status besra_image_read(const char* path, besra_image** image) {
  return create(image, [&] { return new besra_image(read_image(BESRA_GIVEN(path))); });
}

besra_status besra_image_decode(const void* bytes, size_t size, besra_image** image) {
  return create(image,
                [&] { return new besra_image(decode_image(bytes_at(bytes, size, "bytes"))); });
}

besra_status besra_image_from_frame(const besra_frame* frame, besra_image** image) {
  return create(image, [&] { return new besra_image(Image(frames_of(frame, 1).front().image)); });
}

besra_status besra_image_write(const besra_image* image, const char* path) {
  return guarded([&] { write_image(BESRA_GIVEN(path), BESRA_GIVEN(image)->value); });
}

besra_status besra_image_draw(besra_image* image, const besra_detections* detections) {
  return guarded([&] { draw(BESRA_GIVEN(image)->value, detections_of(detections)); });
}

const besra_frame* besra_image_frame(const besra_image* image) {
  return image != nullptr ? &image->frame : nullptr;
}

void besra_image_destroy(besra_image* image) { delete image; }

struct besra_image_reader {
  besra_image_reader(const auto& source, const besra_options* options)
      : value(source, {options_of(options, {kPictures}).load().levels}) {}

  ImageReader value;
};

besra_status besra_image_reader_from_path(const char* path, const besra_options* options,
                                          besra_image_reader** reader) {
  return create(reader, [&] {
    return new besra_image_reader(std::filesystem::path(BESRA_GIVEN(path)), options);
  });
}

besra_status besra_image_reader_from_memory(const void* bytes, size_t size,
                                            const besra_options* options,
                                            besra_image_reader** reader) {
  return create(reader,
                [&] { return new besra_image_reader(bytes_at(bytes, size, "bytes"), options); });
}

int32_t besra_image_reader_page_count(const besra_image_reader* reader) {
  return reader != nullptr ? reader->value.page_count() : 0;
}

besra_status besra_image_reader_next(besra_image_reader* reader, besra_image** image) {
  return create(image, [&]() -> besra_image* {
    std::optional<Image> page = BESRA_GIVEN(reader)->value.next();
    return page ? new besra_image(*std::move(page)) : nullptr;
  });
}

void besra_image_reader_destroy(besra_image_reader* reader) { delete reader; }
