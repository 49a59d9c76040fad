#include "backends/cuda/tuning/tuner.hpp"

#include <cstdlib>
#include <map>
#include <set>

#include "backends/cuda/tuning/polish.hpp"
#include "backends/cuda/tuning/trials.hpp"
#include "core/log.hpp"
#include "core/numbers.hpp"

namespace besra::cuda {
namespace {

std::vector<ProblemSearch*> refused_among(std::vector<ProblemSearch*> searches, Kernels& kernels) {
  std::vector<Launch> launches;
  launches.reserve(searches.size());
  for (const ProblemSearch* search : searches) launches.push_back(search->launch());
  try {
    kernels.prepare(launches);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInternal) throw;
    warn("another kernel takes the place of one that failed: {}", error.what());
  }
  std::erase_if(searches, [&](const ProblemSearch* one) { return kernels.accepts(one->launch()); });
  return searches;
}

/// The likeliest candidate that the device takes. Each refusal rules out those that ask as much.
/// A chain gives way to its layers.
void guess_again(ProblemSearch& search, Kernels& kernels) {
  if (is_chain(search.problem)) {
    search.best.reset();
    search.guess = {};
    return;
  }
  std::vector<conv::Candidate> candidates = candidates_of(search.problem, Device::current().info());
  search.best.reset();
  do {
    const Launch refused = search.launch();
    std::erase_if(candidates, [&](const conv::Candidate& candidate) {
      const Launch launch = kernel_of(search.problem, candidate.tactic);
      return refused.cluster.count() > 1 ? launch.cluster.count() >= refused.cluster.count()
                                         : launch.shared_bytes >= refused.shared_bytes;
    });
    search.guess = candidates.empty() ? conv::Candidate{}
                                      : std::ranges::min(candidates, {}, &conv::Candidate::cycles);
  } while (!candidates.empty() && !kernels.accepts(search.launch()));
}

std::vector<ProblemSearch*> searches_in_use(std::span<const ProblemUse> uses) {
  const std::vector<double> chosen = choose_chains(uses);
  std::set<ProblemSearch*> distinct;
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (chosen[index] > 0) distinct.insert(uses[index].search);
  }
  return {distinct.begin(), distinct.end()};
}

void search_all(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
                const TuningOptions& options, Kernels& kernels) {
  for (ProblemSearch* search : open) {
    const bool has_kernel = search->best && search->tactic() != ConvTactic{};
    if (has_kernel && !kernels.accepts(search->launch())) search->best.reset();
  }
  run_trials(open, uses, options);
  for (ProblemSearch* search : open) {
    // If every trial was refused, clusters are given up, even those that the device says it takes.
    const bool failed = search->is_refused && !search->best && !options.is_stopped();
    while (failed && search->tactic() != ConvTactic{} && search->launch().cluster.count() > 1)
      guess_again(*search, kernels);
  }
}

}  // namespace

double TuningOptions::default_seconds() {
  const char* setting = std::getenv("BESRA_TUNING_SECONDS");
  if (setting == nullptr || *setting == '\0') return 20;
  const std::string_view text = setting;
  const double seconds = to_number<double>(text).value_or(-1);
  require(seconds >= 0 && seconds <= 86400, ErrorCode::kInvalidArgument,
          "BESRA_TUNING_SECONDS must be a number from 0 to 86400, not '{}'", text);
  return seconds;
}

Tactics tune_layers(std::span<const TunedSteps> layers, const TuningOptions& options,
                    conv::ModelChoices& known, Kernels& kernels) {
  const Stopwatch clock;
  const DeviceInfo& device = Device::current().info();
  std::map<std::string, ProblemSearch> distinct;
  std::vector<ProblemUse> uses;
  std::vector<ProblemSearch*> open;
  for (const auto& [problem, steps] : layers) {
    ProblemSearch& search = distinct[describe(problem)];
    uses.push_back({&search, steps});
    if (search.uses++ > 0) continue;
    search.problem = problem;
    search.best = known.find(problem, device);
    if (search.best) continue;
    search.best = conv::load_choice(problem, device);
    if (!search.best || search.best->tuning_seconds < static_cast<float>(options.seconds))
      open.push_back(&search);
  }

  // Only the kernels that are to run are loaded. One that the device refuses is searched for anew,
  // then guessed, and each time the chains are chosen again.
  std::set<ProblemSearch*> searched;
  std::set<ProblemSearch*> guessed;
  for (bool has_changed = true; has_changed;) {
    search_all(open, uses, options, kernels);
    if (options.is_stopped()) return {};
    searched.insert(open.begin(), open.end());
    open.clear();
    has_changed = false;
    for (ProblemSearch* search : refused_among(searches_in_use(uses), kernels)) {
      if (!searched.contains(search)) {
        open.push_back(search);
      } else if (guessed.insert(search).second) {
        guess_again(*search, kernels);
      } else {
        continue;
      }
      has_changed = true;
    }
  }
  if (options.is_faster && is_worth_polishing(uses))
    polish(std::vector(searched.begin(), searched.end()), uses, options, clock);
  for (auto& [name, search] : distinct) {
    const bool is_left_open = options.only_guesses && searched.contains(&search);
    if (search.best && !is_left_open) known.keep(search.problem, *search.best);
  }
  return tactics_of(uses);
}

}  // namespace besra::cuda
