#pragma once

// The expressions over time that say what an nnet3 node reads.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace besra::kaldi {

constexpr std::int64_t kLongestOffset = 100'000;

/// `scale` times another node's result at the time t + `offset`.
struct Term {
  std::string node;
  std::int64_t offset = 0;
  float scale = 1;
  bool optional = false;  ///< Zero where that cannot be computed.
  bool timeless = false;  ///< The time is replaced or rounded, as for an i-vector.
};

/// Sums of terms, side by side. Every expression comes to this form.
using Descriptor = std::vector<std::vector<Term>>;

Descriptor parse_descriptor(std::string_view text);

}  // namespace besra::kaldi
