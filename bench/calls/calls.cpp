// The C and C++ side of overhead.py:  besra_calls MODEL PHOTO SIDE CALLS
// For each way of calling that standard input names, it prints the median call in microseconds.
#include <algorithm>
#include <future>
#include <iostream>

#include "besra/besra.h"
#include "besra/besra.hpp"

namespace {

double median_microseconds(const std::function<void()>& call, int calls) {
  using Clock = std::chrono::steady_clock;
  std::vector<std::chrono::duration<double, std::micro>> times(calls);
  for (auto& time : times) {
    const Clock::time_point start = Clock::now();
    call();
    time = Clock::now() - start;
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

void check(besra_status status) {
  if (status != BESRA_OK) throw std::runtime_error(besra_last_error());
}

}  // namespace

int main(int count, char** words) {
  if (count != 5) return 2;
  const int side = std::stoi(words[3]);
  const besra::Options options{.threads = 1, .preprocess = {.size = {{side, side}}}};
  const besra::Image image = besra::read_image(words[2]);
  const besra::Frame frame{image};
  const besra::DetectOptions selection{.score = 0.3F};
  const besra::Detector detector(words[1], options);
  besra::Manager manager;
  manager.load("model", words[1], options);

  // The process's end frees these.
  besra_model* c_model = nullptr;
  besra_options* c_options = nullptr;
  besra_options* c_selection = nullptr;
  besra_detector* c_detector = nullptr;
  besra_image* c_image = nullptr;
  check(besra_model_from_path(words[1], &c_model) || besra_image_read(words[2], &c_image) ||
        besra_options_create(&c_options) || besra_options_set(c_options, "threads", "1") ||
        besra_options_set(c_options, "size", words[3]) || besra_options_create(&c_selection) ||
        besra_options_set(c_selection, "score", "0.3") ||
        besra_detector_create(c_model, c_options, &c_detector));

  const std::map<std::string, std::function<void()>> ways{
      {"C++", [&] { detector.detect(image, selection); }},
      {"C",
       [&] {
         besra_detections* found = nullptr;
         check(
             besra_detector_detect(c_detector, besra_image_frame(c_image), 1, c_selection, &found));
         besra_detections_destroy(found);
       }},
      {"manager", [&] { manager.detect("model", frame, selection); }},
      {"manager, asynchronous", [&] {
         const auto done = std::make_shared<std::promise<void>>();
         const std::future<void> future = done->get_future();
         manager.detect_async("model", frame, selection,
                              {.on_end = [done](const besra::Event&) { done->set_value(); }});
         future.wait();
       }}};
  std::cout << std::unitbuf;
  for (std::string way; std::getline(std::cin, way);) {
    std::cout << median_microseconds(ways.at(way), std::stoi(words[4])) << '\n';
  }
}
