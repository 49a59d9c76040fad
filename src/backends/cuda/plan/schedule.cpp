#include "backends/cuda/plan/schedule.hpp"

#include <algorithm>
#include <numeric>

namespace besra::cuda {
namespace {

constexpr std::size_t kAlignment = 256;

using Waits = std::vector<std::vector<int>>;

bool overlap(const Touch& a, const Touch& b) {
  return a.row_stride != b.row_stride || (a.first_column < b.first_column + b.columns &&
                                          b.first_column < a.first_column + a.columns);
}

/// Each element is written before it is read and never after, so only writers are waited for.
Waits find_waits(std::span<const std::vector<Touch>> steps, std::size_t buffers) {
  std::vector<std::vector<std::pair<int, Touch>>> writes(buffers);
  Waits waits(steps.size());
  for (int step = 0; step < std::ssize(steps); ++step) {
    for (const Touch& touch : steps[step]) {
      for (const auto& [writer, written] : writes[touch.buffer]) {
        if (writer != step && overlap(written, touch)) waits[step].push_back(writer);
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

/// Fills in `after`, and returns for each place the last one that may run at the same time.
std::vector<int> link_places(const Waits& waits, Schedule& schedule) {
  const int count = static_cast<int>(waits.size());
  std::vector<int> place_of(count);
  for (int place = 0; place < count; ++place) place_of[schedule.order[place]] = place;

  std::vector<std::vector<bool>> follows(count);
  std::vector<int> last_beside(count);
  schedule.after.resize(count);
  for (int place = 0; place < count; ++place) {
    std::vector<int> wanted;
    for (const int step : waits[schedule.order[place]]) wanted.push_back(place_of[step]);
    std::ranges::sort(wanted, std::greater());
    std::vector<bool>& own = follows[place];
    own.resize(place);
    for (const int earlier : wanted) {
      if (own[earlier]) continue;
      schedule.after[place].push_back(earlier);
      own[earlier] = true;
      for (int i = 0; i < earlier; ++i) own[i] = own[i] || follows[earlier][i];
    }
    last_beside[place] = place;
    for (int earlier = 0; earlier < place; ++earlier) {
      if (!own[earlier]) last_beside[earlier] = place;
    }
  }
  return last_beside;
}

}  // namespace

Schedule make_schedule(std::span<const std::vector<Touch>> steps,
                       std::span<const BufferRequest> buffers) {
  const Waits waits = find_waits(steps, buffers.size());
  Schedule schedule{.order = order_by_depth(waits)};
  const std::vector<int> last_beside = link_places(waits, schedule);

  const int end = static_cast<int>(steps.size());
  std::vector<Lifetime> lifetimes;
  for (const BufferRequest& buffer : buffers) {
    lifetimes.push_back({buffer.bytes, buffer.from_start ? 0 : end, buffer.to_end ? end : 0});
  }
  for (int place = 0; place < end; ++place) {
    for (const Touch& touch : steps[schedule.order[place]]) {
      Lifetime& lifetime = lifetimes[touch.buffer];
      lifetime.first = std::min(lifetime.first, place);
      lifetime.last = std::max(lifetime.last, last_beside[place]);
    }
  }
  schedule.memory = plan_memory(lifetimes, kAlignment);
  return schedule;
}

}  // namespace besra::cuda
