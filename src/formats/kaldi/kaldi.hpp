#pragma once

#include "core/file.hpp"
#include "detect/model.hpp"

namespace besra {

/// Reads an nnet1 or nnet3 network, bare or within an acoustic model. It takes [frames, features],
/// and gives a row for each frame.
Model read_kaldi(const Bytes& bytes);

}  // namespace besra
