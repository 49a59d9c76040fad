#pragma once

// Puts pre-processing into a model's graph, as exporters and their users do.

#include "detect/model.hpp"
#include "network/builder.hpp"

namespace besra::test {

/// Writes nodes in front of a model's image input, and keeps track of what their value holds.
class InputEdit {
 public:
  using Triple = std::array<float, 3>;

  /// The new input holds what `fed` makes of a picture, at its size.
  InputEdit(const Preprocess& fed, DType dtype = DType::kF32, bool channels_last = false,
            bool is_open = false);

  /// Any operator, which the edit then knows nothing of.
  void apply(const std::string& type, const std::vector<Tensor>& constants = {},
             Attributes attributes = {});
  /// In one of several spellings.
  void swap_colors(unsigned spelling);
  void normalize(const Triple& mean, const Triple& std, unsigned spelling);
  void resize(Size size, unsigned spelling);
  void set_layout(bool channels_last);
  /// Something that leaves the picture as it is.
  void change_nothing(unsigned spelling);

  const Preprocess& held() const { return held_; }

  /// `model`, with these nodes before its first input.
  Model before(Model model) &&;

 private:
  int64_t channel_axis() const { return channels_last_ ? 3 : 1; }
  Tensor per_channel(const Triple& values) const;

  NetworkBuilder net_;
  std::string value_;
  Preprocess held_;
  bool channels_last_;
};

}  // namespace besra::test
