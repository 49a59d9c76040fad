#pragma once

#include "besra/detection.hpp"
#include "besra/session.hpp"
#include "support/tensors.hpp"

namespace besra::test {

/// What an export with pre-processing and NMS finds by itself, with nothing of Besra's around it.
inline Detections run_whole(const ModelSource& file, const Image& picture) {
  const Tensor pixels(DType::kU8, {1, picture.height(), picture.width(), 3});
  std::copy_n(&picture.pixels()[0], pixels.size(), pixels.values<std::uint8_t>().begin());
  const std::vector<Tensor> outputs = Session(file).run({&pixels, 1});
  const int count = to_vector<int>(outputs.at(0)).at(0);
  const std::vector<float> boxes = to_vector<float>(outputs.at(1));
  const std::vector<float> scores = to_vector<float>(outputs.at(2));
  const std::vector<int> class_ids = to_vector<int>(outputs.at(3));
  EXPECT_EQ(std::ranges::count(class_ids, -1), std::ssize(class_ids) - count);
  Detections found;
  for (int i = 0; i < count; ++i) {
    const float* box = &boxes[std::size_t{4} * i];
    found.items.push_back({class_ids[i], "", scores[i], {box[0], box[1], box[2], box[3]}});
  }
  return found;
}

}  // namespace besra::test
