#pragma once

// Images that lie in page-locked memory already, whoever allocated it.

#include <optional>

#include "backends/cuda/driver/device.hpp"
#include "backends/cuda/pipeline/row_copy.hpp"

namespace besra::cuda {

/// The resolved() host image as kernels address it, if each plane lies within one page-locked
/// allocation. Throws kInvalidArgument if it is in a GPU's memory.
std::optional<ImageView> as_pinned(const ImageView& image);

/// The copy engines take rows that are evenly spaced. This is the number of such interleaved
/// sequences that the wanted rows make, or 0 if they make too many.
int count_sequences(const PlaneRows& from);

/// Has the copy engines put whole page-locked rows, which count_sequences() takes, one after
/// another at `to`.
void upload_rows(const PlaneRows& from, Address to, const Stream& stream);

}  // namespace besra::cuda
