#pragma once

// Reads a head together with what its graph does to the image before the first layer.

#include <functional>

#include "heads/family.hpp"

namespace besra::heads {

using LowerAt = std::function<LoweredModel(Size)>;
using ReadHead = std::function<HeadSpec(LoweredModel&)>;

/// The spec at `size`, whose `preprocess` is what the graph's input must be fed with. Where
/// `chosen` has a deviation, the graph's colours need not be understood.
HeadSpec read_with_input(const Model& model, Size size, const PreprocessOptions& chosen,
                         const LowerAt& lower_at, const ReadHead& read);

/// A DETR that is told where the padding lies gives fractions of the picture, not of its input.
void follow_pixel_mask(const LoweredModel& lowered, Decoding& decoding);

/// Ultralytics rounds the size of a dynamic export up to its stride. Other models keep it.
Size as_ultralytics_rounds(const Model& model, Size size);

}  // namespace besra::heads
