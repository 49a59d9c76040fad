#include "backends/cuda/conv/tuner.hpp"

#include <condition_variable>
#include <cstdlib>
#include <map>

#include "backends/cuda/conv/explorer.hpp"
#include "backends/cuda/conv/trial.hpp"
#include "core/log.hpp"
#include "core/numbers.hpp"
#include "core/stopwatch.hpp"
#include "core/thread_pool.hpp"

namespace besra::cuda {
namespace {

/// NVRTC parses one kernel at a time, which is a quarter of its work.
constexpr int kMostThreads = 6;
constexpr int kMostAttempts = 32;
/// A trial must be expected to save this share of its problem's time.
constexpr double kLeastGain = 0.002;

/// One distinct problem.
struct Subject {
  const ConvTactic& tactic() const { return best ? best->tactic : guess; }
  Launch launch() const { return conv_kernel(problem, tactic()); }

  ConvProblem problem;
  int uses = 0;
  std::optional<conv::Choice> best;
  std::optional<conv::Explorer> explorer;
  std::optional<conv::TrialWeights> weights;  ///< These two, if it is to have trials.
  ConvTactic guess;                           ///< For want of a checked tactic.
  int running = 0;
  bool is_refused = false;  ///< Some trial gave no time.
};

/// Several threads compile candidates, and take turns on the GPU. Each trial goes to the problem
/// where it is expected to save the most.
class Tuner {
 public:
  Tuner(std::vector<Subject*> subjects, const TuningOptions& options)
      : subjects_(std::move(subjects)), options_(options) {}

  void run() {
    in_parallel(std::ssize(subjects_), [this](int64_t index) { prepare(*subjects_[index]); });
    std::erase_if(subjects_, [](const Subject* subject) { return !subject->weights; });
    if (subjects_.empty()) return;
    log_at(LogLevel::kInfo, "tuning {} convolutions for up to {} s", subjects_.size(),
           options_.seconds);
    in_parallel(pool_.size(), [this](int64_t) { work(); });
    for (Subject* subject : subjects_) {
      if (!subject->best) continue;
      subject->best->tuning_seconds = static_cast<float>(options_.seconds);
      conv::save_choice(subject->problem, device_.info(), *subject->best);
    }
  }

 private:
  template <class Task>
  void in_parallel(int64_t count, const Task& task) {
    pool_.parallel_for(count, [&](int64_t index, int /*worker*/) {
      try {
        const Device::Scope scope(device_);
        task(index);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!error_) error_ = std::current_exception();
        changed_.notify_all();
      }
    });
    if (error_) std::rethrow_exception(error_);
  }

  bool fits(const ConvProblem& problem, std::size_t weight_bytes) const {
    return conv::TrialBench::bytes_for(problem, weight_bytes) <= workspace_limit_;
  }

  void prepare(Subject& subject) const {
    std::vector<conv::Candidate> candidates = conv::all_candidates(subject.problem, device_.info());
    if (candidates.empty()) return;
    subject.guess = std::ranges::min(candidates, {}, &conv::Candidate::cycles).tactic;
    if (options_.seconds == 0 || !fits(subject.problem, 0)) return;
    subject.explorer.emplace(std::move(candidates));
    subject.weights.emplace(subject.problem);
  }

  /// The microseconds that the next trial is expected to save the network; 0 if there is to be
  /// none.
  /// It falls with the attempts, so that no problem takes all the trials.
  double promise(const Subject& subject) const {
    const conv::Explorer& explorer = *subject.explorer;
    if (!explorer.has_more() || explorer.attempts() == kMostAttempts) return 0;
    if (!subject.best) return subject.running == 0 ? INFINITY : 0;
    if (clock_.milliseconds() > 1000 * options_.seconds) return 0;
    const double gain = explorer.expected_gain();
    return gain < kLeastGain ? 0 : gain * explorer.best_time() * subject.uses / explorer.attempts();
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (!error_) {
      Subject& subject =
          *std::ranges::max(subjects_, {}, [this](const Subject* one) { return promise(*one); });
      if (promise(subject) == 0) {
        if (std::ranges::none_of(subjects_, &Subject::running)) return;
        changed_.wait(lock);
        continue;
      }
      const int attempt = subject.explorer->start_next();
      const ConvTactic tactic = subject.explorer->tactic(attempt);
      ++subject.running;
      lock.unlock();
      const auto [time, is_wrong] = try_out(subject, tactic);
      lock.lock();
      --subject.running;
      subject.explorer->finish(attempt, time);
      if (is_wrong) subject.guess = {ConvTactic::kPlain};
      if (!time) subject.is_refused = true;
      if (time && (!subject.best || *time < subject.best->microseconds)) {
        subject.best = {tactic, static_cast<float>(*time)};
      }
      changed_.notify_all();
    }
  }

  /// Neither field is set if there was no room for the trial, or the device refused it.
  struct Outcome {
    std::optional<double> microseconds;
    bool is_wrong = false;
  };

  Outcome try_out(const Subject& subject, const ConvTactic& tactic) {
    const ConvProblem& problem = subject.problem;
    const std::string name = fmt::format("{}: {}", to_string(problem), to_string(tactic));
    const std::vector<std::byte> weights = subject.weights->pack(problem, tactic);
    if (!fits(problem, weights.size())) return {};
    std::optional<double> time;
    try {
      if (!kernels_.accepts(conv_kernel(problem, tactic))) return {};
      const std::lock_guard turn(bench_mutex_);
      time = with_context(
          name, [&] { return bench_.run(problem, tactic, weights, subject.weights->plain); });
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

  std::vector<Subject*> subjects_;
  TuningOptions options_;
  const Device& device_ = Device::current();
  std::size_t workspace_limit_ = std::min(options_.workspace_limit, device_.free_bytes() / 2);
  Stopwatch clock_;
  ThreadPool pool_{std::min(available_cores(), kMostThreads)};
  Kernels kernels_;

  std::mutex mutex_;  ///< For the subjects and the error.
  std::condition_variable changed_;
  std::exception_ptr error_;

  std::mutex bench_mutex_;
  conv::TrialBench bench_{kernels_};
};

std::vector<Subject*> refused_among(std::vector<Subject*> subjects, Kernels& kernels) {
  std::vector<Launch> launches;
  launches.reserve(subjects.size());
  for (const Subject* subject : subjects) launches.push_back(subject->launch());
  kernels.prepare(launches);
  std::erase_if(subjects, [&](const Subject* one) { return kernels.accepts(one->launch()); });
  return subjects;
}

/// The likeliest candidate that the device takes. Each refusal rules out those that ask as much.
void guess_again(Subject& subject, Kernels& kernels) {
  std::vector<conv::Candidate> candidates =
      conv::all_candidates(subject.problem, Device::current().info());
  subject.best.reset();
  do {
    const Launch refused = subject.launch();
    std::erase_if(candidates, [&](const conv::Candidate& candidate) {
      const Launch launch = conv_kernel(subject.problem, candidate.tactic);
      return refused.cluster.count() > 1 ? launch.cluster.count() >= refused.cluster.count()
                                         : launch.shared_bytes >= refused.shared_bytes;
    });
    subject.guess = candidates.empty()
                        ? ConvTactic{ConvTactic::kPlain}
                        : std::ranges::min(candidates, {}, &conv::Candidate::cycles).tactic;
  } while (!candidates.empty() && !kernels.accepts(subject.launch()));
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

std::vector<ConvTactic> choose_conv_tactics(std::span<const ConvProblem> problems,
                                            const TuningOptions& options, conv::ModelChoices& known,
                                            Kernels& kernels) {
  const DeviceInfo& device = Device::current().info();
  std::map<std::string, Subject> distinct;
  std::vector<const Subject*> subjects;
  std::vector<Subject*> settled;
  std::vector<Subject*> open;
  for (const ConvProblem& problem : problems) {
    Subject& subject = distinct[to_string(problem)];
    subjects.push_back(&subject);
    if (subject.uses++ > 0) continue;
    subject.problem = problem;
    subject.best = known.find(problem, device);
    const bool is_known = subject.best.has_value();
    if (!is_known) subject.best = conv::load_choice(problem, device);
    const bool stands = is_known || (subject.best && subject.best->tuning_seconds >=
                                                         static_cast<float>(options.seconds));
    (stands ? settled : open).push_back(&subject);
  }
  std::ranges::copy(refused_among(settled, kernels), std::back_inserter(open));
  for (Subject* subject : open) {
    if (subject->best && !kernels.accepts(subject->launch())) subject->best.reset();
  }
  if (!open.empty()) Tuner(open, options).run();
  for (Subject* subject : open) {
    // No trial could run, which says more than the device's answer when it is asked.
    const bool failed = subject->is_refused && !subject->best;
    while (failed && subject->launch().cluster.count() > 1) guess_again(*subject, kernels);
  }
  for (Subject* subject : refused_among(open, kernels)) guess_again(*subject, kernels);
  for (const auto& [name, subject] : distinct) {
    if (subject.best) known.keep(subject.problem, *subject.best);
  }

  std::vector<ConvTactic> tactics;
  tactics.reserve(subjects.size());
  for (const Subject* subject : subjects) tactics.push_back(subject->tactic());
  return tactics;
}

}  // namespace besra::cuda
