#pragma once

#include <optional>
#include <ostream>

#include "backends/cuda/conv/conv.hpp"
#include "backends/cuda/driver/cards.hpp"
#include "support/scoped_variable.hpp"

namespace besra::cuda::test {

struct NamedProblem {
  std::string name;
  ConvProblem problem;
};
inline std::ostream& operator<<(std::ostream& stream, const NamedProblem& named) {
  return stream << to_string(named.problem);
}

/// Small layers that between them have every kind of window, tail, view and epilogue.
const std::vector<NamedProblem>& sweep();
const ConvProblem& problem_named(std::string_view name);

/// Those that the tuner would start with, best guess first, and then the plain one.
std::vector<ConvTactic> likeliest_tactics(const ConvProblem& problem, const DeviceInfo& device);

inline const DeviceInfo kT4 = card_named("t4");
inline const DeviceInfo kA10 = card_named("a10");
inline const DeviceInfo kH100 = card_named("h100");

using besra::test::ScopedVariable;

}  // namespace besra::cuda::test
