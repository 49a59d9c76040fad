// Besra's side of r_cnn.py, which describes the arguments and the requests.
#include <iostream>

#include "besra/besra.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"

namespace besra {
namespace {

void serve(const std::string& model, const std::string& picture) {
  const Detector detector(model, {.device = "cuda"});
  const Image image = read_image(picture);
  for (std::string request; std::getline(std::cin, request);) {
    require(request == "time" || request == "count", "unknown request '{}'", request);
    const Stopwatch stopwatch;
    const auto count = static_cast<double>(detector.detect(image).size());
    const double milliseconds = stopwatch.milliseconds();
    std::cout << (request == "time" ? milliseconds : count) << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace besra

int main(int count, char** arguments) try {
  besra::require(count == 3, "usage: besra_gpu_detector MODEL PICTURE");
  besra::serve(arguments[1], arguments[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
