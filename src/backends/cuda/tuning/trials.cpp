#include "backends/cuda/tuning/trials.hpp"

#include <condition_variable>
#include <map>
#include <thread>

#include "backends/cuda/attention/trial.hpp"
#include "backends/cuda/chain/trial.hpp"
#include "backends/cuda/tuning/polish.hpp"
#include "core/log.hpp"
#include "core/log_redirect.hpp"
#include "core/stopwatch.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

/// NVRTC parses one kernel at a time, which is a quarter of its work.
constexpr int kMostThreads = 6;
constexpr int kMostBackgroundThreads = 3;
/// A background trial is followed by a pause of this many times its length.
constexpr double kPauseFactor = 4;
constexpr double kLongestPauseMs = 100;
constexpr int kMostAttempts = 32;
/// A candidate runs once, so only the kernels that check the trials are needed again.
constexpr std::size_t kMostSpareKernels = 128;
/// A trial must be expected to save this share of its problem's time.
constexpr double kLeastGain = 0.002;
/// Of the time limit. Trials that have begun are finished, and then the chosen kernels are loaded.
constexpr double kShareOfTrials = 0.9;
constexpr double kShareBeforePolishing = 0.75;
/// The share of its time that a chain may still lose, until its first trials show otherwise.
constexpr double kHope = 0.25;
/// What a gain counts for in a layer that a chain is likely to replace.
constexpr double kWorthWhenReplaced = 0.1;

int foreground_threads() { return std::min(available_cores(), kMostThreads); }

/// In the background, most cores are left to the caller.
int tuning_threads(const TuningOptions& options) {
  if (options.background == nullptr) return foreground_threads();
  return std::clamp(available_cores() / 4, 1, kMostBackgroundThreads);
}

/// A search that is having trials.
struct OpenSearch {
  ProblemSearch* search = nullptr;
  std::optional<conv::TrialWeights> weights;  ///< For those of a convolution.
  int running = 0;
  double worth = 0;   ///< How many times the network is likely to run it.
  double saving = 0;  ///< What a chain may save it, in microseconds.
};

/// Several threads compile candidates, and one at a time uses the GPU. Each trial goes to the
/// problem where it is expected to save the most.
class Tuner {
 public:
  Tuner(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
        const TuningOptions& options)
      : uses_(uses), options_(options) {
    for (ProblemSearch* search : open) searches_.push_back({search});
  }

  void run() {
    in_parallel(std::ssize(searches_), [this](int64_t index) { prepare(searches_[index]); });
    std::erase_if(searches_, [](const OpenSearch& one) { return !one.search->explorer; });
    if (searches_.empty()) return;
    log_at(LogLevel::kInfo, "tuning {} layers and chains for up to {} s", searches_.size(),
           options_.seconds);
    limit_ms_ *=
        options_.is_faster && is_worth_polishing(uses_) ? kShareBeforePolishing : kShareOfTrials;
    weigh();
    in_parallel(pool_.size(), [this](int64_t) { work(); });
    for (const OpenSearch& one : searches_) {
      ProblemSearch& search = *one.search;
      search.explorer.reset();
      if (!search.best && is_chain(search.problem)) search.best.emplace();
      if (!search.best) continue;
      // What a stopped search has found is kept too, but stays open to a later one.
      if (!options_.is_stopped())
        search.best->tuning_seconds = static_cast<float>(options_.seconds);
      conv::save_choice(search.problem, device_.info(), *search.best);
    }
  }

 private:
  template <class Task>
  void in_parallel(int64_t count, const Task& task) {
    pool_.parallel_for(count, [&](int64_t index, int /*worker*/) {
      std::optional<LogRedirect> redirect;
      try {
        const Device::Scope scope(device_);
        if (options_.background != nullptr) {
          redirect.emplace(options_.background->log);
          allow_calls_during_captures();
        }
        task(index);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!error_) error_ = std::current_exception();
        changed_.notify_all();
      }
    });
    if (error_) std::rethrow_exception(error_);
  }

  bool fits(const TunedProblem& problem, std::size_t weight_bytes) const {
    if (const auto* chain = std::get_if<ChainProblem>(&problem))
      return chain::Trial::bytes_for(*chain) <= workspace_limit_;
    const auto* conv = std::get_if<ConvProblem>(&problem);
    return (conv != nullptr
                ? conv::TrialBench::bytes_for(*conv, weight_bytes)
                : attention::trial_bytes(std::get<AttentionProblem>(problem))) <= workspace_limit_;
  }

  void prepare(OpenSearch& one) const {
    if (options_.is_stopped()) return;
    ProblemSearch& search = *one.search;
    std::vector<conv::Candidate> candidates = candidates_of(search.problem, device_.info());
    if (!candidates.empty())
      search.guess = std::ranges::min(candidates, {}, &conv::Candidate::cycles);
    if (options_.seconds == 0 || options_.only_guesses || !fits(search.problem, 0)) return;
    // That a chain has no candidate is worth caching.
    if (candidates.empty() && !is_chain(search.problem)) return;
    if (search.best && is_chain(search.problem) && search.tactic() == ConvTactic{})
      search.best.reset();
    search.explorer.emplace(std::move(candidates), device_.info());
    if (const auto* conv = std::get_if<ConvProblem>(&search.problem)) one.weights.emplace(*conv);
  }

  static bool may_improve(const ProblemSearch& search) {
    const std::optional<conv::Explorer>& explorer = search.explorer;
    return explorer && explorer->has_more() && explorer->attempts() < kMostAttempts &&
           (!search.best || explorer->expected_gain() >= kLeastGain);
  }

  /// Chains overlap, so trials go to those that the network would take if they turned out well.
  void weigh() {
    const auto checked = [](const ProblemSearch& chain) {
      return chain.explorer && !chain.best ? INFINITY : settled_time(chain);
    };
    const std::vector<double> now = choose_chains(uses_, checked);
    const std::vector<double> hoped = choose_chains(uses_, [&](const ProblemSearch& chain) {
      if (!may_improve(chain) || (chain.is_refused && !chain.best)) return checked(chain);
      return chain.microseconds() * (1 - kHope / std::max(1, chain.explorer->attempts()));
    });
    std::map<const ProblemSearch*, OpenSearch*> places;
    for (OpenSearch& one : searches_) {
      one.worth = one.saving = 0;
      places[one.search] = &one;
    }
    for (std::size_t index = 0; index < uses_.size(); ++index) {
      const auto place = places.find(uses_[index].search);
      if (place == places.end()) continue;
      OpenSearch& one = *place->second;
      if (is_chain(one.search->problem)) {
        one.worth += now[index] > 0 || hoped[index] > 0 ? 1 : 0;
        one.saving += hoped[index];
      } else {
        one.worth += now[index] > 0 ? 1 : kWorthWhenReplaced;
      }
    }
  }

  /// The microseconds that the next trial is expected to save the network; 0 if there is to be
  /// none. It falls with the attempts, so that no problem takes all the trials.
  double expected_saving(const OpenSearch& one) const {
    const ProblemSearch& search = *one.search;
    if (options_.is_stopped() || !may_improve(search)) return 0;
    if (!search.best && one.running > 0) return 0;
    if (!search.best && !is_chain(search.problem)) return INFINITY;
    if (clock_.milliseconds() > limit_ms_) return 0;
    if (!search.best) return one.saving;
    const conv::Explorer& explorer = *search.explorer;
    return explorer.expected_gain() * explorer.best_time() * one.worth /
           std::max(1, explorer.attempts());
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (!error_) {
      OpenSearch& one = *std::ranges::max_element(
          searches_, {}, [this](const OpenSearch& each) { return expected_saving(each); });
      if (expected_saving(one) == 0) {
        if (std::ranges::none_of(searches_, &OpenSearch::running)) return;
        changed_.wait(lock);
        continue;
      }
      ProblemSearch& search = *one.search;
      const int attempt = search.explorer->start_next();
      const ConvTactic tactic = search.explorer->tactic(attempt);
      ++one.running;
      lock.unlock();
      const auto [time, is_wrong] = try_out(one, tactic);
      lock.lock();
      --one.running;
      search.explorer->finish(attempt, time);
      if (is_wrong) search.guess.tactic = {ConvTactic::kPlain};
      if (!time) search.is_refused = true;
      if (time) search.timed.push_back({tactic, static_cast<float>(*time)});
      if (time && (!search.best || *time < search.best->microseconds)) {
        search.best = {tactic, static_cast<float>(*time)};
      }
      weigh();
      changed_.notify_all();
    }
  }

  /// Neither field is set if there was no room for the trial, or the device refused it.
  struct Outcome {
    std::optional<double> microseconds;
    bool is_wrong = false;
  };

  Outcome try_out(const OpenSearch& one, const ConvTactic& tactic) {
    const TunedProblem& problem = one.search->problem;
    const std::string name = fmt::format("{}: {}", describe(problem), to_string(tactic));
    const auto* conv = std::get_if<ConvProblem>(&problem);
    const std::vector<std::byte> weights =
        conv != nullptr ? one.weights->pack(*conv, tactic) : std::vector<std::byte>();
    if (!fits(problem, weights.size())) return {};
    std::optional<double> time;
    try {
      if (!kernels_.accepts(kernel_of(problem, tactic))) return {};
      std::optional<chain::Trial> chain;
      if (is_chain(problem)) chain.emplace(std::get<ChainProblem>(problem), tactic);
      const std::lock_guard lock(bench_mutex_);
      const Stopwatch stopwatch;
      time = with_context(name, [&] {
        if (chain) return chain->run(bench_);
        return conv != nullptr
                   ? bench_.run(*conv, tactic, weights, one.weights->plain)
                   : attention::run_trial(bench_, std::get<AttentionProblem>(problem), tactic);
      });
      if (options_.background != nullptr) {
        std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(
            std::min(kPauseFactor * stopwatch.milliseconds(), kLongestPauseMs)));
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInternal && error.code() != ErrorCode::kOutOfMemory) throw;
      log_at(LogLevel::kInfo, "a trial was refused: {}", error.what());
      return {};
    }
    if (time) {
      log_at(LogLevel::kDebug, "{}: {:.2f} us", name, *time);
    } else {
      warn("{} gives a wrong result on the {}, so it is not used", name, device_.info().name);
    }
    return {time, !time};
  }

  std::vector<OpenSearch> searches_;
  std::span<const ProblemUse> uses_;
  TuningOptions options_;
  const Device& device_ = Device::current();
  std::size_t workspace_limit_ = std::min(options_.workspace_limit, device_.free_bytes() / 2);
  Stopwatch clock_;
  ThreadPool pool_{tuning_threads(options_)};
  /// Fewer threads get as much more time.
  double limit_ms_ = 1000 * options_.seconds * foreground_threads() / pool_.size();
  Kernels kernels_{kMostSpareKernels};

  std::mutex mutex_;  ///< For the searches and the error.
  std::condition_variable changed_;
  std::exception_ptr error_;

  std::mutex bench_mutex_;
  conv::TrialBench bench_{kernels_,
                          options_.background != nullptr ? &options_.background->gate : nullptr};
};

}  // namespace

void run_trials(std::span<ProblemSearch* const> open, std::span<const ProblemUse> uses,
                const TuningOptions& options) {
  if (!open.empty()) Tuner(open, uses, options).run();
}

}  // namespace besra::cuda
