#include "made_up.hpp"

#include <random>

namespace besra::cli {

Image made_up_picture() {
  constexpr int kBlock = 120;
  Image image(1920, 1080);
  std::uint8_t* sample = image.pixels().data();
  for (int y = 0; y < image.height(); ++y) {
    for (int x = 0; x < 3 * image.width(); ++x) {
      const int block = y / kBlock * 17 + x / (3 * kBlock);
      *sample++ =
          static_cast<std::uint8_t>(64 + block * (37 + 22 * (x % 3)) % 128 + y % kBlock / 8);
    }
  }
  return image;
}

std::vector<Tensor> made_up_inputs(const Network& network, std::vector<Shape> shapes, int batch) {
  std::minstd_rand random;
  std::uniform_real_distribution<float> uniform;
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (!shapes[i].empty()) shapes[i][0] = round_up(batch, std::max<int64_t>(shapes[i][0], 1));
    const DType dtype = network.inputs[i].dtype;
    const Tensor values(DType::kF32, shapes[i]);
    std::ranges::generate(values.values<float>(),
                          [&] { return is_float(dtype) ? uniform(random) : 1; });
    inputs.push_back(is_float(dtype) ? values : values.to(dtype));
  }
  return inputs;
}

}  // namespace besra::cli
