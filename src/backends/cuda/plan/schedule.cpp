#include "backends/cuda/plan/schedule.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

namespace besra::cuda {
namespace {

constexpr std::size_t kAlignment = 256;

using Waits = std::vector<std::vector<int>>;

/// Each element is written before it is read and never after, so only writers are waited for.
Waits find_waits(std::span<const std::vector<Touch>> steps) {
  std::map<int, std::vector<std::pair<int, Touch>>> writes;
  Waits waits(steps.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const Touch& touch : steps[step]) {
      for (const auto& [writer, written] : writes[touch.buffer]) {
        if (writer != step && written.overlaps(touch)) waits[step].push_back(writer);
      }
      if (touch.writes) writes[touch.buffer].emplace_back(step, touch);
    }
  }
  return waits;
}

std::vector<int> order_by_depth(const Waits& waits) {
  std::vector<int> depths(waits.size());
  for (std::size_t step = 0; step < waits.size(); ++step) {
    for (const int earlier : waits[step])
      depths[step] = std::max(depths[step], depths[earlier] + 1);
  }
  std::vector<int> order(waits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int step) { return depths[step]; });
  return order;
}

/// Drops the waits that others imply, and returns for each step which earlier ones it follows.
std::vector<std::vector<bool>> reduce(Waits& waits) {
  std::vector<std::vector<bool>> follows(waits.size());
  for (std::size_t step = 0; step < waits.size(); ++step) {
    std::vector<int> wanted = std::exchange(waits[step], {});
    std::ranges::sort(wanted, std::greater());
    std::vector<bool>& own = follows[step];
    own.resize(step);
    for (const int earlier : wanted) {
      if (own[earlier]) continue;
      waits[step].push_back(earlier);
      own[earlier] = true;
      for (int i = 0; i < earlier; ++i) own[i] = own[i] || follows[earlier][i];
    }
  }
  return follows;
}

/// For each step, the last one that may run at the same time.
std::vector<int> find_last_beside(Waits waits) {
  const std::vector<std::vector<bool>> follows = reduce(waits);
  std::vector<int> last_beside(waits.size());
  for (int step = 0; step < std::ssize(waits); ++step) {
    last_beside[step] = step;
    for (int earlier = 0; earlier < step; ++earlier) {
      if (!follows[step][earlier]) last_beside[earlier] = step;
    }
  }
  return last_beside;
}

}  // namespace

Schedule make_schedule(std::span<const std::vector<Touch>> steps) {
  const Waits waits = find_waits(steps);
  Schedule schedule{.order = order_by_depth(waits)};
  std::vector<int> place_of(steps.size());
  for (int place = 0; place < std::ssize(steps); ++place) place_of[schedule.order[place]] = place;
  for (const int step : schedule.order) {
    for (int& earlier : schedule.after.emplace_back(waits[step])) earlier = place_of[earlier];
  }
  drop_implied_waits(schedule.after);
  return schedule;
}

void drop_implied_waits(std::vector<std::vector<int>>& after) { reduce(after); }

MemoryPlan plan_arena(std::span<const std::vector<Touch>> steps,
                      std::span<const std::vector<int>> after,
                      std::span<const BufferRequest> buffers,
                      std::span<const std::vector<int>> groups) {
  const std::vector<int> last_beside = find_last_beside({after.begin(), after.end()});
  const int end = static_cast<int>(steps.size());
  std::vector<Lifetime> lifetimes;
  for (const BufferRequest& buffer : buffers) {
    lifetimes.push_back({buffer.bytes, buffer.from_start ? 0 : end, buffer.to_end ? end : 0});
  }
  const auto keep_buffers = [&](int of, int during) {
    for (const Touch& touch : steps[of]) {
      Lifetime& lifetime = lifetimes[touch.buffer];
      lifetime.first = std::min(lifetime.first, during);
      lifetime.last = std::max(lifetime.last, last_beside[during]);
    }
  };
  for (int step = 0; step < end; ++step) keep_buffers(step, step);
  for (const std::vector<int>& group : groups) {
    for (const int step : group) {
      for (const int other : group) keep_buffers(step, other);
    }
  }
  return plan_memory(lifetimes, kAlignment);
}

}  // namespace besra::cuda
