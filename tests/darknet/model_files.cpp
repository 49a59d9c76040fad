#include "model_files.hpp"

#include <bit>

namespace besra::test {

std::string weights_file(const Floats& values) {
  const std::array<std::int32_t, 5> header{0, 2, 5, 0, 0};
  std::string file(reinterpret_cast<const char*>(header.data()), sizeof header);
  return file.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::string wts_file(const std::vector<Floats>& tensors) {
  std::string file = fmt::format("{}\n", tensors.size());
  for (const Floats& tensor : tensors) {
    file += fmt::format("model.{}.weight {} ", file.size(), tensor.size());
    for (const float value : tensor) {
      file += fmt::format(" {:08x}", std::bit_cast<std::uint32_t>(value));
    }
    file += '\n';
  }
  return file;
}

std::string net(int width, int height, int channels) {
  return fmt::format("[net]\nbatch=1\nwidth={}\nheight={}\nchannels={}\n", width, height, channels);
}

std::vector<std::string> summary(const Detections& found) {
  std::vector<std::string> lines;
  for (const Detection& d : found) {
    lines.push_back(fmt::format("{} {:.2f} {:.1f} {:.1f} {:.1f} {:.1f}", d.label, d.score, d.box.x1,
                                d.box.y1, d.box.x2, d.box.y2));
  }
  return lines;
}

ModelFiles::ModelFiles() {
  set_log_callback([this](LogLevel level, std::string_view message) {
    if (level == LogLevel::kWarning) warnings_.emplace_back(message);
  });
}

ModelFiles::~ModelFiles() { set_log_callback({}); }

fs::path ModelFiles::write(const std::string& cfg, const Floats& weights) const {
  folder_.write("model.weights", weights_file(weights));
  return folder_.write("model.cfg", cfg);
}

Floats ModelFiles::run_file(const fs::path& cfg, const Shape& shape, const Floats& input) const {
  const std::vector inputs{make_tensor({1, shape[0], shape[1], shape[2]}, input)};
  const Tensor output = Session(cfg, {.backend = "reference"}).run(inputs).at(0);
  EXPECT_TRUE(all_close(Session(cfg).run(inputs).at(0), output));
  const auto values = output.values<float>();
  return {values.begin(), values.end()};
}

Floats ModelFiles::run(const std::string& layers, const Shape& shape, const Floats& input,
                       const Floats& weights) const {
  const std::string start =
      net(static_cast<int>(shape[2]), static_cast<int>(shape[1]), static_cast<int>(shape[0]));
  return run_file(write(start + layers, weights), shape, input);
}

}  // namespace besra::test
