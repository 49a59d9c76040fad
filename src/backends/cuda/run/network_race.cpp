#include "backends/cuda/run/network_race.hpp"

#include <algorithm>

#include "backends/cuda/tuning/timing_lock.hpp"
#include "core/log.hpp"

namespace besra::cuda {
namespace {

constexpr int kRounds = 7;
/// Of the network's time.
constexpr double kLeastNetworkGain = 0.001;

}  // namespace

bool NetworkRace::is_faster(const Tactics& challenger, const Tactics& holder) {
  if (!holder_) network_.allocate(true, stream_);
  if (!holder_ || holder_->tactics != holder) holder_ = prepare(holder);
  Runner other = prepare(challenger);
  const conv::TimingLock lock;
  // Among a hundred challengers, some would win a single race by chance.
  for (int race = 0; race < 3; ++race) {
    if (gain(other, *holder_) < kLeastNetworkGain) return false;
  }
  holder_ = std::move(other);
  return true;
}

NetworkRace::Runner NetworkRace::prepare(const Tactics& tactics) {
  network_.take(tactics, gpu_, stream_);
  LaunchOrder order;
  network_.add_to(order);
  Runner runner{tactics, {}, {gpu_.kernels, order.launches, order.after}};
  for (const LoadedLayer& layer : network_.layers_) runner.weights.push_back(layer.packed_weights);
  return runner;
}

double NetworkRace::gain(const Runner& challenger, const Runner& holder) const {
  std::array<Event, kRounds + 1> ends;
  const auto time = [&](const Runner& runner) {
    // The first run warms up, and keeps the device busy while the others are queued.
    for (const Event& end : ends) {
      runner.graph.run(stream_);
      end.record(stream_);
    }
    std::array<float, kRounds> times{};
    for (int round = 0; round < kRounds; ++round) {
      times[round] = ends[round + 1].milliseconds_since(ends[round]);
    }
    std::ranges::sort(times);
    return times[kRounds / 2];
  };
  const double own = time(challenger);
  const double other = time(holder);
  log_at(LogLevel::kDebug, "the network takes {:.4f} ms against {:.4f}", own, other);
  return 1 - own / other;
}

}  // namespace besra::cuda
