#pragma once

// besra._native: the thin, private layer under the typed package in python/besra.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "besra/besra.hpp"
#include "c_api/named_options.hpp"

namespace besra::python {

namespace nb = nanobind;
using enum NamedOptions::Kind;

template <class Action>
auto without_gil(Action&& action) {
  const nb::gil_scoped_release release;
  return action();
}

/// Files may hold any bytes, which must not turn a result into a UnicodeDecodeError.
nb::object to_text(std::string_view text);
nb::list to_texts(const std::vector<std::string>& texts);
nb::object to_exception(const Error& error);
std::span<const std::byte> span_of(const nb::bytes& bytes);

/// The tensor keeps the array alive. An array that is not dense is copied.
Tensor tensor_of(nb::handle array);
/// For tensors that Besra writes into, which must be dense and writable as they are.
std::vector<Tensor> outputs_of(const nb::list& arrays);
/// Each is an array, or a list of frames.
std::vector<Input> inputs_of(const nb::list& inputs);
nb::object to_array(Tensor tensor);
nb::list to_arrays(const std::vector<Tensor>& tensors);

using Crop = std::optional<std::array<int, 4>>;
std::optional<Rect> rect_of(Crop crop);

/// A frame that keeps its pixels alive. It reads them in place wherever an ImageView can.
class HeldFrame {
 public:
  /// Without a format, the number of channels decides.
  HeldFrame(const nb::list& planes, std::optional<int> format, int color_space, Crop crop,
            const NamedOptions& preprocess);
  explicit HeldFrame(const VideoFrame& decoded) : frame_{decoded.image}, owner_(decoded.owner) {}
  HeldFrame(const HeldFrame&) = delete;
  HeldFrame& operator=(const HeldFrame&) = delete;

  const Frame& frame() const { return frame_; }
  bool copied() const { return !copies_.empty(); }

 private:
  struct Samples;
  Samples import(nb::handle array);
  ImageView::Plane plane_of(const Samples& samples, bool must_be_dense);
  void split_stacked(const Samples& samples);

  Frame frame_;
  std::shared_ptr<const void> owner_;
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<std::vector<std::uint8_t>> copies_;
};

std::vector<Frame> frames_of(nb::handle frames);
/// `arrays` has each of its arrays by name, or None.
DeviceDetections device_detections_of(const nb::dict& arrays, std::int64_t images);
nb::dict to_dict(const ModelInfo& info);

void bind_images(nb::module_& module);
void bind_models(nb::module_& module);
void bind_runners(nb::module_& module);
void bind_manager(nb::module_& module);
void bind_video(nb::module_& module);

}  // namespace besra::python
