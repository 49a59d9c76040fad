#include "backends/cuda/run/alarms.hpp"

#include <algorithm>
#include <utility>

namespace besra::cuda {

Alarms::Alarms(std::int64_t images, const Stream& stream)
    : raised_(images * sizeof(int)), reported_(raised_.size()) {
  stream.fill(address(), 0, raised_.size());
  forget();
}

void Alarms::forget() { std::ranges::fill(reported(), 0); }

AlarmReport Alarms::to_host() const { return {as_pointer<int>(address()), reported().data(), 1}; }

std::vector<Launch> Alarms::report_launches(
    const AlarmReport& report, std::span<const ReportArguments::Output> spoiled) const {
  constexpr int kThreads = 128;
  std::vector<Launch> launches;
  do {
    const std::size_t count = std::min<std::size_t>(spoiled.size(), ReportArguments::kMostOutputs);
    ReportArguments arguments{.report = report, .is_last = count == spoiled.size()};
    std::ranges::copy(spoiled.first(count), arguments.spoiled);
    spoiled = spoiled.subspan(count);
    launches.push_back({.kernel = report_kernel(),
                        .grid = {std::ssize(reported())},
                        .block = {kThreads},
                        .arguments = Arguments::of(arguments),
                        .programmatic = true});
  } while (!spoiled.empty());
  return launches;
}

std::vector<int> Alarms::take() {
  has_been_checked_ = true;
  std::vector<int> images;
  for (int image = 0; image < std::ssize(reported()); ++image) {
    if (std::exchange(reported()[image], 0) != 0) images.push_back(image);
  }
  return images;
}

KernelSource report_kernel() { return {"report", "#include \"backends/cuda/run/report.cu\"\n"}; }

}  // namespace besra::cuda
