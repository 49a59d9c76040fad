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
void start_compiler(const TunedProblem& problem) {
  static std::once_flag started;
  std::call_once(started, [&] {
    compile_kernel(kernel_of(problem, {ConvTactic::kPlain}).kernel,
                   Device::current().info().capability);
    Worker::stop_all_at_exit();
  });
}

}  // namespace

void LoadedLayer::upload(Gpu& gpu, const Stream& stream) {
  packed_weights.reset();
  if (!tactic) return;
  if (const auto* chain = std::get_if<ChainProblem>(&problem)) {
    std::vector<Tensor> sources;
    for (const LayerConstants& own : constants) {
      if (own.weights) sources.insert(sources.end(), {own.weights, own.bias});
    }
    packed_weights = gpu.constants.get(sources, chain_packing_key(*chain, *tactic), stream, [&] {
      return pack_chain_weights(*chain, *tactic, constants);
    });
    return;
  }
  const Tensor& weights = constants.front().weights;
  const Tensor& bias = constants.front().bias;
  if (const auto* conv = std::get_if<ConvProblem>(&problem)) {
    packed_weights =
        gpu.constants.get({weights, bias}, conv_packing_key(*conv, *tactic), stream,
                          [&] { return pack_conv_weights(*conv, *tactic, weights, bias); });
    return;
  }
  const auto& attention = std::get<AttentionProblem>(problem);
  const std::string form = fingerprint(fmt::format("{}", attention.attention.order));
  packed_weights = gpu.constants.get(bias ? std::vector{bias} : std::vector<Tensor>{}, form, stream,
                                     [&] { return pack_attention_tables(attention, bias); });
}

Tactics choose_tactics(Gpu& gpu, std::span<const LoadedLayer> layers,
                       const TuningOptions& options) {
  const std::vector<TunedSteps> problems(layers.begin(), layers.end());
  return tune_layers(problems, options, gpu.choices, gpu.kernels);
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
      start_compiler(layers.front().problem);
      options.background = &background;
      const Tactics tactics = choose_tactics(gpu, layers, options);
      const Stream stream(Performance::kLow);
      for (std::size_t i = 0; i < layers.size(); ++i) {
        if (stop.stop_requested()) return;
        layers[i].tactic = tactics[i];
        layers[i].upload(gpu, stream);
      }
      has_succeeded = true;
    } catch (const std::exception& error) {
      warn("tuning in the background failed, so the best guesses stay: {}", error.what());
    }
  }

  std::vector<LoadedLayer> layers;
  std::stop_source stop;
  std::mutex messages_mutex;
  /// They wait for a call, since the user's callback may not expect another thread.
  std::vector<std::pair<LogLevel, std::string>> messages;
  bool has_succeeded = false;
  std::atomic<bool> has_ended = false;  ///< From then on, the worker leaves all this alone.
};

Retuning::Retuning(Gpu& gpu, std::vector<LoadedLayer> layers, const TuningOptions& options)
    : gpu_(gpu), state_(std::make_shared<State>()) {
  state_->layers = std::move(layers);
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

bool Retuning::finish(std::vector<LoadedLayer>& layers, const Stream& stream) {
  for (const auto& [level, text] : std::exchange(state_->messages, {})) log_message(level, text);
  if (!state_->has_succeeded) return false;
  const bool changes =
      !std::ranges::equal(layers, state_->layers, {}, &LoadedLayer::tactic, &LoadedLayer::tactic);
  log_at(LogLevel::kInfo, "the tuning of {} layers and chains in the background has ended",
         layers.size());
  if (!changes) return false;

  // Freeing memory waits for the whole GPU, so the worker does it.
  const Event last_use(Event::kUntimed);
  last_use.record(stream);
  auto old = std::exchange(layers, std::move(state_->layers));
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
