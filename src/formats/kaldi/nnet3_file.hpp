#pragma once

#include "formats/kaldi/components.hpp"
#include "formats/kaldi/descriptor.hpp"

namespace besra::kaldi {

struct Node {
  enum Kind { kInput, kComponent, kColumns, kOutput };

  Kind kind = kInput;
  Descriptor input;
  const Component* component = nullptr;
  int64_t first_column = 0;
  int64_t columns = 0;  ///< Of an input, or a range of columns.
};

struct Nnet3 {
  std::map<std::string_view, Component> components;
  std::map<std::string, Node> nodes;
};

/// Reads what follows <Nnet3>. Every node that a term names exists.
Nnet3 read_nnet3(Stream& stream);

}  // namespace besra::kaldi
