#include "metrics.hpp"

#include "responses.hpp"

namespace besra::serve {
namespace {

std::string model_label(std::string_view name) {
  std::string label = "model=\"";
  for (const char c : name) {
    if (c == '\\' || c == '"' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  return label + '"';
}

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

}  // namespace

void Metrics::add(const std::string& model, std::string_view route, int status, double seconds) {
  const std::string labels = fmt::format("{},route=\"{}\"", model_label(model), route);
  const std::lock_guard lock(mutex_);
  Series& series = series_[labels];
  ++series.by_status[status];
  if (status != kOk) return;
  series.seconds += seconds;
  for (std::size_t i = 0; i < kBounds.size(); ++i) series.within[i] += seconds <= kBounds[i];
}

std::string Metrics::text(const std::map<std::string, bool>& ready, int in_flight) const {
  std::string counts = heading("besra_requests_total", "counter", "Requests to run a model.");
  std::string times = heading("besra_request_seconds", "histogram",
                              "From a request's headers to its result, where it succeeded.");
  std::unique_lock lock(mutex_);
  for (const auto& [labels, series] : series_) {
    for (const auto& [status, count] : series.by_status)
      counts += fmt::format("besra_requests_total{{{},code=\"{}\"}} {}\n", labels, status, count);
    for (std::size_t i = 0; i < kBounds.size(); ++i) {
      times += fmt::format("besra_request_seconds_bucket{{{},le=\"{}\"}} {}\n", labels, kBounds[i],
                           series.within[i]);
    }
    times += fmt::format(
        "besra_request_seconds_bucket{{{0},le=\"+Inf\"}} {1}\n"
        "besra_request_seconds_sum{{{0}}} {2}\nbesra_request_seconds_count{{{0}}} {1}\n",
        labels, series.by_status.contains(kOk) ? series.by_status.at(kOk) : 0, series.seconds);
  }
  lock.unlock();
  std::string gauges =
      heading("besra_requests_in_flight", "gauge", "Accepted and not yet answered.");
  gauges += fmt::format("besra_requests_in_flight {}\n", in_flight);
  gauges += heading("besra_model_ready", "gauge", "1 while a model can run.");
  for (const auto& [name, is_ready] : ready)
    gauges += fmt::format("besra_model_ready{{{}}} {:d}\n", model_label(name), is_ready);
  return counts + times + gauges;
}

}  // namespace besra::serve
