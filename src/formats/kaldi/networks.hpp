#pragma once

#include "formats/kaldi/nnet3_file.hpp"

namespace besra::kaldi {

/// Reads what follows <Nnet>.
Network import_nnet1(Stream& stream);
Network import_nnet3(const Nnet3& net);

}  // namespace besra::kaldi
