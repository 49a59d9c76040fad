#include "support/seeded_detr.hpp"

#include <cmath>

#include "formats/transformers/detr.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

Tensor seeded_weight(const std::string& name, const Shape& shape, unsigned seed) {
  if (name.ends_with("embeddings.weight")) return random_tensor(shape, seed, -2, 2);
  if (shape.size() > 1) {
    const float bound = std::sqrt(3.0F * shape[0] / element_count(shape));
    return random_tensor(shape, seed, -bound, bound);
  }
  const bool scales = name.ends_with(".weight") || name.ends_with(".running_var");
  return scales ? random_tensor(shape, seed, 0.8F, 1.2F) : random_tensor(shape, seed, -0.1F, 0.1F);
}

}  // namespace

void write_seeded_detr(const fs::path& folder, std::string_view config, unsigned seed) {
  std::vector<std::string> entries;
  std::string data;
  const Json document = Json::parse(config);
  const Json labels = document["id2label"];
  make_detr(
      document, labels ? static_cast<int>(labels.keys().size()) : 2,
      [&](const std::string& name, const Shape& shape) {
        Tensor tensor = seeded_weight(name, shape, seed++);
        entries.push_back(fmt::format(R"("{}":{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})",
                                      name, shape, data.size(), data.size() + tensor.byte_size()));
        data.append(static_cast<const char*>(tensor.data()), tensor.byte_size());
        return tensor;
      });
  const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  const std::uint64_t length = header.size();

  fs::create_directories(folder);
  write_file(folder / "config.json", bytes_of(config));
  AtomicFile weights(folder / "model.safetensors");
  weights.write(std::as_bytes(std::span(&length, 1)));
  weights.write(bytes_of(header));
  weights.write(bytes_of(data));
  weights.commit();
}

}  // namespace besra::test
