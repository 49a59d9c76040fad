#pragma once

#include "core/file.hpp"
#include "core/tensor.hpp"

namespace besra {

/// A Kaldi archive: a matrix for each utterance. A vector is a matrix of one row.
struct Ark {
  std::vector<std::pair<std::string, Tensor>> matrices;
  bool binary = false;
};

/// Reads the text form, the binary one and compressed matrices.
Ark read_ark(const fs::path& path);
/// A tensor's last axis makes the columns.
void write_ark(const fs::path& path, const Ark& ark);

}  // namespace besra
