#include "backends/cuda/run/retuning.hpp"

#include <atomic>
#include <utility>

#include "backends/cuda/driver/compiler.hpp"
#include "core/log.hpp"
#include "core/log_redirect.hpp"

namespace besra::cuda {
namespace {

/// NVRTC creates static objects in its first compilation, and exit() must not destroy those under
/// a worker that is compiling.
void start_compiler(const ConvProblem& problem) {
  static std::once_flag started;
  std::call_once(started, [&] {
    compile_kernel(conv_kernel(problem, {ConvTactic::kPlain}).kernel,
                   Device::current().info().capability);
    Worker::stop_all_at_exit();
  });
}

}  // namespace

void LoadedConv::upload(Gpu& gpu, const Stream& stream) {
  packed_weights =
      gpu.constants.get({weights, bias}, conv_packing_key(problem, tactic), stream,
                        [&] { return pack_conv_weights(problem, tactic, weights, bias); });
}

bool choose_tactics(Gpu& gpu, std::span<LoadedConv> convs, const TuningOptions& options) {
  std::vector<ConvProblem> problems;
  problems.reserve(convs.size());
  for (const LoadedConv& conv : convs) problems.push_back(conv.problem);
  const std::vector<ConvTactic> tactics =
      choose_conv_tactics(problems, options, gpu.choices, gpu.kernels);
  for (std::size_t i = 0; i < tactics.size(); ++i) convs[i].tactic = tactics[i];
  return tactics.size() == convs.size();
}

struct Retuning::State {
  void tune(Gpu& gpu, TuningOptions options) {
    const BackgroundTuning background{stop.get_token(), gpu.gate,
                                      [this](LogLevel level, std::string_view text) {
                                        const std::lock_guard lock(messages_mutex);
                                        if (level != LogLevel::kDebug)
                                          messages.emplace_back(level, text);
                                      }};
    const LogRedirect redirect(background.log);
    try {
      const Device::Scope scope(*gpu.device);
      allow_calls_during_captures();
      start_compiler(convs.front().problem);
      options.background = &background;
      if (!choose_tactics(gpu, convs, options)) return;
      const Stream stream(Performance::kLow);
      for (LoadedConv& conv : convs) {
        if (stop.stop_requested()) return;
        conv.upload(gpu, stream);
      }
      has_succeeded = true;
    } catch (const std::exception& error) {
      warn("tuning in the background failed, so the best guesses stay: {}", error.what());
    }
  }

  std::vector<LoadedConv> convs;
  std::stop_source stop;
  std::mutex messages_mutex;
  /// They wait for a call, since the user's callback may not expect another thread.
  std::vector<std::pair<LogLevel, std::string>> messages;
  bool has_succeeded = false;
  std::atomic<bool> has_ended = false;  ///< From then on, the worker leaves all this alone.
};

Retuning::Retuning(Gpu& gpu, std::vector<LoadedConv> convs, const TuningOptions& options)
    : gpu_(gpu), state_(std::make_shared<State>()) {
  state_->convs = std::move(convs);
  // A queued job holds nothing of a plan that has gone.
  gpu.worker.add([&gpu, options, weak = std::weak_ptr(state_)](const std::stop_token& stop) {
    const std::shared_ptr<State> state = weak.lock();
    if (!state) return;
    const std::stop_callback pass_on(stop, [&] { state->stop.request_stop(); });
    state->tune(gpu, options);
    state->has_ended = true;
  });
}

Retuning::~Retuning() { state_->stop.request_stop(); }

bool Retuning::has_ended() const { return state_->has_ended; }

bool Retuning::finish(std::vector<LoadedConv>& convs, const Stream& stream) {
  for (const auto& [level, text] : std::exchange(state_->messages, {})) log_message(level, text);
  if (!state_->has_succeeded) return false;
  const bool changes =
      !std::ranges::equal(convs, state_->convs, {}, &LoadedConv::tactic, &LoadedConv::tactic);
  log_at(LogLevel::kInfo, "the tuning of {} convolutions in the background has ended",
         convs.size());
  if (!changes) return false;

  // Freeing memory waits for the whole GPU, so the worker does it.
  const Event last_use(Event::kUntimed);
  last_use.record(stream);
  auto old = std::exchange(convs, std::move(state_->convs));
  gpu_.worker.add([device = gpu_.device, last_use, old = std::move(old)](const std::stop_token&) {
    try {
      const Device::Scope scope(*device);
      last_use.synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next call reports a lost device.
    }
  });
  return true;
}

}  // namespace besra::cuda
