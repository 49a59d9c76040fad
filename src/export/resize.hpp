#pragma once

#include "besra/options.hpp"
#include "network/term.hpp"

namespace besra {

/// The arithmetic of image/levels.hpp, which ONNX's Resize rounds otherwise. Takes levels
/// [H, W, C] of any type and pairs of width and height, and gives f32 levels [C, H, W].
Term write_resize(const Term& levels, const Term& from, const Term& to, Interpolation filter);

/// The arithmetic of image/gaussian_taps.hpp, to all of an input of the size `to`, in which the
/// picture lies by the pairs `scale` and `offset`. Its `levels` are f32, and padding is 0.
Term write_gaussian_resize(const Term& levels, const Term& from, Size to, const Term& scale,
                           const Term& offset, Interpolation filter);

/// `precise` on a runtime that has doubles, and `fallback` on one that computes them as floats.
/// Both are f32. `probe` is any positive double that is not a constant.
Term if_doubles(const Term& probe, const Term& precise, const Term& fallback);

}  // namespace besra
