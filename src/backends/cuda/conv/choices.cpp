#include "backends/cuda/conv/choices.hpp"

#include <cstring>

#include "backends/cuda/driver/compiler.hpp"
#include "besra/version.hpp"
#include "core/file.hpp"

namespace besra::cuda::conv {
namespace {

/// An entry is this, and then the tactic's parameters.
struct Header {
  ConvTactic::Family family;
  float microseconds;
  float tuning_seconds;
};

fs::path path_of(const ConvProblem& problem, const DeviceInfo& device) {
  const std::string setting = fmt::format("{} {} {} {}", version(), toolchain_fingerprint(),
                                          device.name, device.multiprocessors);
  return cache_folder() / "cuda" / "tactics" / fingerprint(setting) /
         fingerprint(to_string(problem));
}

}  // namespace

std::optional<Choice> load_choice(const ConvProblem& problem, const DeviceInfo& device) {
  const std::optional<std::string> entry = read_cached(path_of(problem, device));
  if (!entry || entry->size() < sizeof(Header)) return std::nullopt;
  Header header{};
  std::memcpy(&header, entry->data(), sizeof(header));
  std::vector<int> parameters((entry->size() - sizeof(header)) / sizeof(int));
  entry->copy(reinterpret_cast<char*>(parameters.data()), parameters.size() * sizeof(int),
              sizeof(header));
  return Choice{{header.family, std::move(parameters)}, header.microseconds, header.tuning_seconds};
}

void save_choice(const ConvProblem& problem, const DeviceInfo& device, const Choice& choice) {
  const Header header{choice.tactic.family, choice.microseconds, choice.tuning_seconds};
  const std::vector<int>& parameters = choice.tactic.parameters;
  std::string entry(reinterpret_cast<const char*>(&header), sizeof(header));
  entry.append(reinterpret_cast<const char*>(parameters.data()), parameters.size() * sizeof(int));
  write_cached(path_of(problem, device), entry);
}

}  // namespace besra::cuda::conv
