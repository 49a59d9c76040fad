#include "backends/cuda/tuning/tuner.hpp"

#include <condition_variable>
#include <cstdlib>
#include <map>
#include <thread>

#include "backends/cuda/attention/trial.hpp"
#include "backends/cuda/conv/tuning/trial.hpp"
#include "backends/cuda/tuning/explorer.hpp"
#include "core/log.hpp"
#include "core/log_redirect.hpp"
#include "core/numbers.hpp"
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

bool is_stopped(const TuningOptions& options) {
  return options.background != nullptr && options.background->stop.stop_requested();
}

int foreground_threads() { return std::min(available_cores(), kMostThreads); }

/// In the background, most cores are left to the caller.
int tuning_threads(const TuningOptions& options) {
  if (options.background == nullptr) return foreground_threads();
  return std::clamp(available_cores() / 4, 1, kMostBackgroundThreads);
}

/// The search for one distinct problem's tactic.
struct ProblemSearch {
  const ConvTactic& tactic() const { return best ? best->tactic : guess; }
  Launch launch() const { return kernel_of(problem, tactic()); }

  TunedProblem problem;
  int uses = 0;
  std::optional<conv::Choice> best;
  std::optional<conv::Explorer> explorer;     ///< If it is to have trials.
  std::optional<conv::TrialWeights> weights;  ///< For those of a convolution.
  ConvTactic guess;                           ///< For want of a checked tactic.
  int running = 0;
  bool is_refused = false;  ///< Some trial gave no time.
};

/// Several threads compile candidates, and one at a time uses the GPU. Each trial goes to the
/// problem where it is expected to save the most.
class Tuner {
 public:
  Tuner(std::vector<ProblemSearch*> searches, const TuningOptions& options)
      : searches_(std::move(searches)), options_(options) {}

  void run() {
    in_parallel(std::ssize(searches_), [this](int64_t index) { prepare(*searches_[index]); });
    std::erase_if(searches_, [](const ProblemSearch* search) { return !search->explorer; });
    if (searches_.empty()) return;
    log_at(LogLevel::kInfo, "tuning {} layers for up to {} s", searches_.size(), options_.seconds);
    in_parallel(pool_.size(), [this](int64_t) { work(); });
    for (ProblemSearch* search : searches_) {
      if (!search->best) continue;
      // What a stopped search has found is kept too, but stays open to a later one.
      if (!is_stopped(options_))
        search->best->tuning_seconds = static_cast<float>(options_.seconds);
      conv::save_choice(search->problem, device_.info(), *search->best);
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
    const auto* conv = std::get_if<ConvProblem>(&problem);
    return (conv != nullptr
                ? conv::TrialBench::bytes_for(*conv, weight_bytes)
                : attention::trial_bytes(std::get<AttentionProblem>(problem))) <= workspace_limit_;
  }

  void prepare(ProblemSearch& search) const {
    if (is_stopped(options_)) return;
    std::vector<conv::Candidate> candidates = candidates_of(search.problem, device_.info());
    if (candidates.empty()) return;
    search.guess = std::ranges::min(candidates, {}, &conv::Candidate::cycles).tactic;
    if (options_.seconds == 0 || options_.only_guesses || !fits(search.problem, 0)) return;
    search.explorer.emplace(std::move(candidates));
    if (const auto* conv = std::get_if<ConvProblem>(&search.problem)) search.weights.emplace(*conv);
  }

  /// The microseconds that the next trial is expected to save the network; 0 if there is to be
  /// none. It falls with the attempts, so that no problem takes all the trials.
  double expected_saving(const ProblemSearch& search) const {
    const conv::Explorer& explorer = *search.explorer;
    if (is_stopped(options_) || !explorer.has_more() || explorer.attempts() == kMostAttempts)
      return 0;
    if (!search.best) return search.running == 0 ? INFINITY : 0;
    if (clock_.milliseconds() > limit_ms_) return 0;
    const double gain = explorer.expected_gain();
    return gain < kLeastGain ? 0 : gain * explorer.best_time() * search.uses / explorer.attempts();
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (!error_) {
      ProblemSearch& search = *std::ranges::max(
          searches_, {}, [this](const ProblemSearch* one) { return expected_saving(*one); });
      if (expected_saving(search) == 0) {
        if (std::ranges::none_of(searches_, &ProblemSearch::running)) return;
        changed_.wait(lock);
        continue;
      }
      const int attempt = search.explorer->start_next();
      const ConvTactic tactic = search.explorer->tactic(attempt);
      ++search.running;
      lock.unlock();
      const auto [time, is_wrong] = try_out(search, tactic);
      lock.lock();
      --search.running;
      search.explorer->finish(attempt, time);
      if (is_wrong) search.guess = {ConvTactic::kPlain};
      if (!time) search.is_refused = true;
      if (time && (!search.best || *time < search.best->microseconds)) {
        search.best = {tactic, static_cast<float>(*time)};
      }
      changed_.notify_all();
    }
  }

  /// Neither field is set if there was no room for the trial, or the device refused it.
  struct Outcome {
    std::optional<double> microseconds;
    bool is_wrong = false;
  };

  Outcome try_out(const ProblemSearch& search, const ConvTactic& tactic) {
    const TunedProblem& problem = search.problem;
    const std::string name = fmt::format("{}: {}", describe(problem), to_string(tactic));
    const auto* conv = std::get_if<ConvProblem>(&problem);
    const std::vector<std::byte> weights =
        conv != nullptr ? search.weights->pack(*conv, tactic) : std::vector<std::byte>();
    if (!fits(problem, weights.size())) return {};
    std::optional<double> time;
    try {
      if (!kernels_.accepts(kernel_of(problem, tactic))) return {};
      const std::lock_guard lock(bench_mutex_);
      const Stopwatch stopwatch;
      time = with_context(name, [&] {
        return conv != nullptr
                   ? bench_.run(*conv, tactic, weights, search.weights->plain)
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

  std::vector<ProblemSearch*> searches_;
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

std::vector<ProblemSearch*> refused_among(std::vector<ProblemSearch*> searches, Kernels& kernels) {
  std::vector<Launch> launches;
  launches.reserve(searches.size());
  for (const ProblemSearch* search : searches) launches.push_back(search->launch());
  kernels.prepare(launches);
  std::erase_if(searches, [&](const ProblemSearch* one) { return kernels.accepts(one->launch()); });
  return searches;
}

/// The likeliest candidate that the device takes. Each refusal rules out those that ask as much.
void guess_again(ProblemSearch& search, Kernels& kernels) {
  std::vector<conv::Candidate> candidates = candidates_of(search.problem, Device::current().info());
  search.best.reset();
  do {
    const Launch refused = search.launch();
    std::erase_if(candidates, [&](const conv::Candidate& candidate) {
      const Launch launch = kernel_of(search.problem, candidate.tactic);
      return refused.cluster.count() > 1 ? launch.cluster.count() >= refused.cluster.count()
                                         : launch.shared_bytes >= refused.shared_bytes;
    });
    search.guess = candidates.empty()
                       ? ConvTactic{ConvTactic::kPlain}
                       : std::ranges::min(candidates, {}, &conv::Candidate::cycles).tactic;
  } while (!candidates.empty() && !kernels.accepts(search.launch()));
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

std::vector<ConvTactic> tune_layers(std::span<const TunedProblem> problems,
                                    const TuningOptions& options, conv::ModelChoices& known,
                                    Kernels& kernels) {
  const DeviceInfo& device = Device::current().info();
  std::map<std::string, ProblemSearch> distinct;
  std::vector<const ProblemSearch*> searches;
  std::vector<ProblemSearch*> settled;
  std::vector<ProblemSearch*> open;
  for (const TunedProblem& problem : problems) {
    ProblemSearch& search = distinct[describe(problem)];
    searches.push_back(&search);
    if (search.uses++ > 0) continue;
    search.problem = problem;
    search.best = known.find(problem, device);
    const bool is_known = search.best.has_value();
    if (!is_known) search.best = conv::load_choice(problem, device);
    const bool stands = is_known || (search.best && search.best->tuning_seconds >=
                                                        static_cast<float>(options.seconds));
    (stands ? settled : open).push_back(&search);
  }
  std::ranges::copy(refused_among(settled, kernels), std::back_inserter(open));
  for (ProblemSearch* search : open) {
    if (search->best && !kernels.accepts(search->launch())) search->best.reset();
  }
  if (!open.empty()) Tuner(open, options).run();
  if (is_stopped(options)) return {};
  for (ProblemSearch* search : open) {
    // If every trial was refused, clusters are given up, even those that the device says it takes.
    const bool failed = search->is_refused && !search->best;
    while (failed && search->launch().cluster.count() > 1) guess_again(*search, kernels);
  }
  for (ProblemSearch* search : refused_among(open, kernels)) guess_again(*search, kernels);
  for (const auto& [name, search] : distinct) {
    const bool is_left_open = options.only_guesses && std::ranges::count(open, &search) > 0;
    if (search.best && !is_left_open) known.keep(search.problem, *search.best);
  }

  std::vector<ConvTactic> tactics;
  tactics.reserve(searches.size());
  for (const ProblemSearch* search : searches) tactics.push_back(search->tactic());
  return tactics;
}

}  // namespace besra::cuda
