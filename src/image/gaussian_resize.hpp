#pragma once

#include "image/gaussian_taps.hpp"
#include "image/preprocess.hpp"
#include "image/row_kernels.hpp"

namespace besra {

GaussianAxis gaussian_columns(Interpolation filter, const Placement& placement);
GaussianAxis gaussian_rows(Interpolation filter, const Placement& placement);

/// preprocess_image() with a Gaussian filter, for a resolved() image.
void resize_gaussian(const ImageView& image, const Preprocess& preprocess,
                     const Placement& placement, const RowKernels& kernels, float* output,
                     ThreadPool& pool);

}  // namespace besra
