#include "backends/cuda/conv/choices.hpp"

#include <sstream>

#include "backends/cuda/driver/compiler.hpp"
#include "besra/version.hpp"
#include "core/file.hpp"

namespace besra::cuda::conv {
namespace {

fs::path path_of(const ConvProblem& problem, const DeviceInfo& device) {
  const std::string setting = fmt::format("{} {} {} {}", version(), toolchain_fingerprint(),
                                          device.name, device.multiprocessors);
  return cache_folder() / "cuda" / "tactics" / fingerprint(setting) /
         fingerprint(to_string(problem));
}

}  // namespace

std::optional<Choice> load_choice(const ConvProblem& problem, const DeviceInfo& device) {
  std::istringstream entry(read_cached(path_of(problem, device)).value_or(""));
  entry.imbue(std::locale::classic());
  Choice choice;
  int family = 0;
  if (!(entry >> choice.microseconds >> choice.tuning_seconds >> family)) return std::nullopt;
  choice.tactic.family = static_cast<ConvTactic::Family>(family);
  for (int parameter = 0; entry >> parameter;) choice.tactic.parameters.push_back(parameter);
  return choice;
}

void save_choice(const ConvProblem& problem, const DeviceInfo& device, const Choice& choice) {
  write_cached(path_of(problem, device),
               fmt::format(" {} {} {} {}\n", choice.microseconds, choice.tuning_seconds,
                           static_cast<int>(choice.tactic.family),
                           fmt::join(choice.tactic.parameters, " ")));
}

}  // namespace besra::cuda::conv
