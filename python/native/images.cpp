// Pictures, and what is found in them.
#include <algorithm>
#include <bit>
#include <mutex>

#include "core/file.hpp"
#include "image/codecs.hpp"
#include "image/color.hpp"
#include "image/formats.hpp"
#include "image/render.hpp"
#include "native.hpp"

namespace besra::python {
namespace {

/// The start of ArrowArray, from Arrow's C data interface.
struct ArrowArray {
  std::int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
};

/// The bytes of a PIL image's Arrow export: an array of uint8, or of fixed-size lists of them.
nb::object arrow_bytes(const nb::capsule& capsule) {
  const auto* array = static_cast<const ArrowArray*>(capsule.data("arrow_array"));
  if (array->n_children == 1) array = array->children[0];
  const auto* data = static_cast<const std::uint8_t*>(array->buffers[1]) + array->offset;
  return nb::ndarray<nb::numpy, const std::uint8_t>(data, {static_cast<std::size_t>(array->length)},
                                                    capsule)
      .cast();
}

/// Runs `make` without the GIL, and gives its image as an array.
template <class Make>
nb::object image_array(Make make) {
  const auto image = std::make_shared<Image>(without_gil(make));
  return to_array(Tensor::borrow(DType::kU8, {image->height(), image->width(), 3},
                                 image->pixels().data(), image));
}

using Range = std::optional<std::array<double, 2>>;

ImageOptions options_of(Range levels) {
  return {levels ? std::optional(std::bit_cast<Levels>(*levels)) : std::nullopt};
}

FileBytes file_bytes(const nb::bytes& bytes) {
  return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

/// Shows a PIL image's samples as those of its file would be shown.
nb::object render_samples(nb::handle array, int colors, int alpha, const nb::bytes& profile,
                          nb::handle levels) {
  Raster raster(tensor_of(array), static_cast<Colors>(colors), static_cast<Alpha>(alpha));
  check_image_size(raster.width(), raster.height());
  std::ranges::copy(file_bytes(profile), std::back_inserter(raster.profile));
  const ImageOptions options = options_of(nb::cast<Range>(levels));
  return image_array([&] { return render(raster, options); });
}

/// PIL numbers a TIFF's directories, of which not all are pages.
nb::object read_tiff_directory(nb::handle source, std::uint64_t offset, Range levels) {
  const ImageOptions options = options_of(levels);
  if (options.levels) check_levels(*options.levels);
  const bool is_content = nb::isinstance<nb::bytes>(source);
  const auto content = is_content ? span_of(nb::borrow<nb::bytes>(source)) : Bytes().span;
  const auto path = is_content ? fs::path() : nb::cast<fs::path>(source);
  return image_array([&] {
    const Bytes file = is_content ? Bytes{content} : map_file(path);
    const FileBytes bytes(reinterpret_cast<const std::uint8_t*>(file.span.data()), file.size());
    return render(decode_tiff_directory(bytes, offset), options);
  });
}

/// A reader that keeps its bytes alive, and that threads may share.
struct HeldImageReader {
  HeldImageReader(const std::filesystem::path& file, Range levels)
      : reader(without_gil([&] { return ImageReader(file, options_of(levels)); })) {}
  HeldImageReader(nb::bytes bytes, Range levels)
      : content(std::move(bytes)), reader(without_gil([&, span = span_of(content)] {
          return ImageReader(span, options_of(levels));
        })) {}

  nb::object next() {
    std::optional<Image> page = without_gil([&] {
      const std::lock_guard lock(mutex);
      return reader.next();
    });
    return page ? image_array([&] { return std::move(*page); }) : nb::none();
  }

  nb::bytes content;
  ImageReader reader;
  std::mutex mutex;
};

template <class T>
nb::object copy_to_array(const void* elements, Shape shape) {
  const Tensor tensor(dtype_of<T>(), std::move(shape));
  std::copy_n(static_cast<const T*>(elements), tensor.size(), tensor.values<T>().data());
  return to_array(tensor);
}

/// In the order of besra.Detection's fields.
nb::tuple to_tuple(const Detection& d) {
  static_assert(sizeof(Keypoint) == 3 * sizeof(float));
  nb::object rotated = nb::none();
  nb::object keypoints = nb::none();
  nb::object mask = nb::none();
  if (const auto& r = d.rotated)
    rotated = nb::make_tuple(r->cx, r->cy, r->width, r->height, r->angle);
  if (!d.keypoints.empty()) {
    keypoints = copy_to_array<float>(d.keypoints.data(), {std::ssize(d.keypoints), 3});
  }
  if (const auto& m = d.mask) {
    mask = nb::make_tuple(m->left, m->top,
                          copy_to_array<bool>(m->pixels.data(), {m->height, m->width}));
  }
  return nb::make_tuple(d.class_id, to_text(d.label), d.score,
                        nb::make_tuple(d.box.x1, d.box.y1, d.box.x2, d.box.y2), rotated, keypoints,
                        mask, d.track_id);
}

/// The way back from to_tuple(), for unpickling.
void append(Detections& found, int class_id, const std::string& label, float score,
            std::array<float, 4> box, std::optional<std::array<float, 5>> rotated,
            const std::vector<std::array<float, 3>>& keypoints,
            std::optional<std::array<int, 4>> mask_rect, const nb::bytes& mask,
            std::optional<std::int64_t> track_id) {
  Detection& d =
      found.items.emplace_back(Detection{class_id, label, score, std::bit_cast<Box>(box)});
  d.track_id = track_id;
  if (rotated) d.rotated = std::bit_cast<RotatedBox>(*rotated);
  for (const auto& [x, y, confidence] : keypoints) d.keypoints.push_back({x, y, confidence});
  if (mask_rect) {
    const auto [left, top, width, height] = *mask_rect;
    d.mask = {left, top, width, height, {mask.c_str(), mask.c_str() + mask.size()}};
  }
}

nb::tuple to_columns(const Detections& found) {
  const auto count = std::ssize(found);
  const Tensor boxes(DType::kF32, {count, 4});
  const Tensor scores(DType::kF32, {count});
  const Tensor class_ids(DType::kI32, {count});
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    const Box& box = found[i].box;
    std::ranges::copy(std::array{box.x1, box.y1, box.x2, box.y2}, &boxes.values<float>()[4 * i]);
    scores.values<float>()[i] = found[i].score;
    class_ids.values<std::int32_t>()[i] = found[i].class_id;
  }
  return nb::make_tuple(to_array(boxes), to_array(scores), to_array(class_ids));
}

}  // namespace

void bind_images(nb::module_& module) {
  using std::filesystem::path;
  nb::class_<HeldFrame>(module, "Frame")
      .def(nb::init<const nb::list&, std::optional<int>, int, Crop, const NamedOptions&>(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg())
      .def_prop_ro("copied", &HeldFrame::copied);

  nb::class_<Detections>(module, "Detections")
      .def("__init__", [](Detections* place, int width, int height,
                          bool truncated) { new (place) Detections{{}, width, height, truncated}; })
      .def("append", append, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none())
      .def_ro("width", &Detections::width)
      .def_ro("height", &Detections::height)
      .def_ro("truncated", &Detections::truncated)
      .def("__len__", &Detections::size)
      .def("row",
           [](const Detections& found, std::size_t i) { return to_tuple(found.items.at(i)); })
      .def("columns", to_columns);

  // Bytes come first, since they would also pass for a path.
  nb::class_<HeldImageReader>(module, "ImageReader")
      .def(nb::init<nb::bytes, Range>(), nb::arg(), nb::arg().none())
      .def(nb::init<const path&, Range>(), nb::arg(), nb::arg().none())
      .def("page_count", [](const HeldImageReader& held) { return held.reader.page_count(); })
      .def("is_animation", [](const HeldImageReader& held) { return held.reader.is_animation(); })
      .def("next", &HeldImageReader::next);

  module.def("pinned", [](const Shape& shape, int dtype, const std::string& device) {
    return to_array(without_gil([&] { return pinned(static_cast<DType>(dtype), shape, device); }));
  });
  module.def("picture_extensions", [] {
    return std::vector<std::string>(std::begin(kPictureExtensions), std::end(kPictureExtensions));
  });
  module.def("arrow_bytes", arrow_bytes);
  const nb::arg any;
  module.def("render_samples", render_samples, any, any, any, any, nb::arg().none());
  module.def("read_tiff_directory", read_tiff_directory, any, any, nb::arg().none());
  module.def("profile_counts", [](const nb::bytes& profile, int channels) {
    return profile_counts(file_bytes(profile), channels);
  });
  module.def(
      "read_image",
      [](const path& file, Range levels) {
        return image_array([&] { return read_image(file, options_of(levels)); });
      },
      nb::arg(), nb::arg().none());
  module.def(
      "decode_image",
      [](const nb::bytes& bytes, Range levels) {
        return image_array(
            [&, content = span_of(bytes)] { return decode_image(content, options_of(levels)); });
      },
      nb::arg(), nb::arg().none());
  module.def("write_image", [](const path& file, const HeldFrame& held) {
    without_gil([&] { write_image(file, Image(held.frame().image)); });
  });
  module.def("to_rgb", [](const HeldFrame& held) {
    return image_array([&] { return Image(held.frame().image); });
  });
  module.def("draw", [](const HeldFrame& held, const Detections& found) {
    return image_array([&] {
      Image image(held.frame().image);
      draw(image, found);
      return image;
    });
  });
}

}  // namespace besra::python
