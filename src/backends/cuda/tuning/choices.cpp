#include "backends/cuda/tuning/choices.hpp"

#include <sstream>

#include "backends/cuda/driver/compiler.hpp"
#include "besra/version.hpp"
#include "core/file.hpp"

namespace besra::cuda::conv {
namespace {

/// All that a choice holds for, besides its problem.
std::string setting_of(const DeviceInfo& device) {
  return fmt::format("cuda convolutions, {}, {} multiprocessors, Besra {}, kernels {}", device.name,
                     device.multiprocessors, version(), toolchain_fingerprint());
}

std::string key_of(const TunedProblem& problem) { return fingerprint(describe(problem)); }

fs::path path_of(const TunedProblem& problem, const DeviceInfo& device) {
  return cache_folder() / "cuda" / "tactics" / fingerprint(setting_of(device)) / key_of(problem);
}

std::string to_line(const Choice& choice) {
  return fmt::format(" {} {} {:d} {} {}\n", choice.microseconds, choice.tuning_seconds,
                     choice.tactic.is_spread, static_cast<int>(choice.tactic.family),
                     fmt::join(choice.tactic.parameters, " "));
}

std::optional<Choice> from_line(const std::string& line) {
  std::istringstream words(line);
  words.imbue(std::locale::classic());
  Choice choice;
  int family = 0;
  words >> choice.microseconds >> choice.tuning_seconds >> choice.tactic.is_spread >> family;
  if (!words || family < 0 || family >= ConvTactic::kFamilyCount) return std::nullopt;
  choice.tactic.family = static_cast<ConvTactic::Family>(family);
  for (int parameter = 0; words >> parameter;) choice.tactic.parameters.push_back(parameter);
  return choice;
}

}  // namespace

std::optional<Choice> load_choice(const TunedProblem& problem, const DeviceInfo& device) {
  return from_line(read_cached(path_of(problem, device)).value_or(""));
}

void save_choice(const TunedProblem& problem, const DeviceInfo& device, const Choice& choice) {
  write_cached(path_of(problem, device), to_line(choice));
}

void ModelChoices::adopt(const Caches& caches, const DeviceInfo& device) {
  const auto found = caches.find(setting_of(device));
  if (found == caches.end()) return;
  const std::lock_guard lock(mutex_);
  std::istringstream lines{std::string(found->second.text())};
  for (std::string key, rest; lines >> key && std::getline(lines, rest);) {
    if (const std::optional<Choice> choice = from_line(rest)) entries_.emplace(key, Entry{*choice});
  }
}

Caches ModelChoices::to_caches(const DeviceInfo& device) const {
  const std::lock_guard lock(mutex_);
  const auto text = std::make_shared<std::string>();
  for (const auto& [key, entry] : entries_) *text += key + to_line(entry.choice);
  if (text->empty()) return {};
  return {{setting_of(device), Bytes{bytes_of(*text), text}}};
}

std::optional<Choice> ModelChoices::find(const TunedProblem& problem, const DeviceInfo& device) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key_of(problem));
  if (found == entries_.end()) return std::nullopt;
  auto& [choice, is_trusted] = found->second;
  // The cache on disk saves listing thousands of candidates.
  is_trusted = is_trusted || (is_chain(problem) && choice.tactic == ConvTactic{}) ||
               load_choice(problem, device) == choice ||
               std::ranges::count(candidates_of(problem, device),
                                  ConvTactic{choice.tactic.family, choice.tactic.parameters},
                                  &Candidate::tactic) > 0;
  return is_trusted ? std::optional(choice) : std::nullopt;
}

void ModelChoices::keep(const TunedProblem& problem, const Choice& choice) {
  const std::lock_guard lock(mutex_);
  entries_[key_of(problem)] = {choice, true};
}

}  // namespace besra::cuda::conv
