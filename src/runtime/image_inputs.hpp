#pragma once

#include "formats/open.hpp"
#include "image/placed_image.hpp"

namespace besra {

/// Makes a network's inputs from frames, for a Session.
class ImageInputs {
 public:
  explicit ImageInputs(const OpenedModel& opened);

  /// In the input's own layout. It is valid until the next call for that input.
  Tensor preprocess(std::size_t input, std::span<const Frame> frames);

 private:
  struct Slot {
    std::string name;
    std::optional<Preprocess> preprocess;  ///< Unset if it cannot be an image.
    InputOptions fixed;
    bool is_planar = true;
    DType dtype = DType::kF32;
    Tensor buffer;
  };
  std::vector<Slot> inputs_;
  ThreadPool pool_;
  std::vector<float> interleaved_;
};

}  // namespace besra
