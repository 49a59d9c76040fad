#pragma once

// What stands behind the C API's pointers, where more than one file needs to know.

#include <memory>

#include "besra/besra.hpp"
#include "c_api/boundary.hpp"
#include "c_api/named_options.hpp"

struct besra_options {
  besra::NamedOptions value;
};

struct besra_model {
  besra::ModelSource value;
};

struct besra_image {
  explicit besra_image(besra::Image image)
      : value(std::move(image)),
        frame{.struct_size = sizeof frame,
              .format = BESRA_PIXELS_RGB,
              .width = value.width(),
              .height = value.height(),
              .planes = {value.pixels().data()},
              .pitches = {3 * value.width()}} {}

  besra::Image value;
  besra_frame frame;
};

struct besra_tensor {
  explicit besra_tensor(besra::Tensor tensor) { assign(std::move(tensor)); }
  besra_tensor(const besra_tensor&) = delete;
  besra_tensor& operator=(const besra_tensor&) = delete;
  void assign(besra::Tensor tensor) noexcept;

  besra::Tensor value;
  besra_tensor_info info{};
};

namespace besra::c_api {

using enum NamedOptions::Kind;

/// The options, which must all be of these kinds. Null is no options.
const NamedOptions& options_of(const besra_options* options,
                               std::initializer_list<NamedOptions::Kind> kinds);

std::optional<Rect> crop_of(const besra_rect& rect);
std::vector<Frame> frames_of(const besra_frame* frames, std::size_t count);
TensorInfo tensor_info_of(const besra_tensor_info* info);
besra_tensor_info describe(const char* name, DType dtype, const Shape& shape);
std::vector<Input> inputs_of(const besra_input* inputs, std::size_t count);
/// A null handle gives an empty Tensor.
std::vector<Tensor> tensors_of(std::span<besra_tensor* const> handles);
/// Throws unless a model has as many outputs as the caller has places for.
void check_output_count(std::size_t places, std::size_t outputs);
/// Gives each handle its result, and makes the handles that are null: all of them, or none.
void deliver(std::vector<Tensor> results, std::span<besra_tensor*> handles);

/// The C view of detections, which keeps what it points to.
class HeldDetections : public besra_detections {
 public:
  explicit HeldDetections(Detections found);
  HeldDetections(const HeldDetections&) = delete;
  HeldDetections& operator=(const HeldDetections&) = delete;

 private:
  Detections found_;
  std::vector<besra_detection> views_;
  std::vector<const besra_detection*> pointers_;
};

/// The way back, from any struct that a caller has filled or filtered.
Detections detections_of(const besra_detections* given);

besra_model_info* new_model_info(ModelInfo info);
void write_statistics(const Statistics& from, besra_statistics* statistics);
std::vector<const char*> c_strings(const std::vector<std::string>& strings);

}  // namespace besra::c_api
