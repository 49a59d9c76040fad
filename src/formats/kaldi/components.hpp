#pragma once

// The components of nnet3.

#include <map>

#include "formats/kaldi/frames.hpp"
#include "formats/kaldi/stream.hpp"

namespace besra::kaldi {

struct Component {
  std::string_view type;                     ///< As "Affine" for <AffineComponent>.
  std::map<std::string_view, Value> fields;  ///< By tag, the first value after it.

  const Value& operator[](std::string_view tag) const;
  const Tensor& matrix(std::string_view tag) const;
  /// The frames that it reads for each one that it gives, side by side.
  Ints time_offsets() const;
  int64_t output_columns() const;
};

Component read_component(Stream& stream);
Frames write_component(FrameWriter& writer, const Component& component, const Frames& x);

}  // namespace besra::kaldi
