#include "support/seeded_detr.hpp"

#include <cmath>

#include "formats/transformers/models/architectures.hpp"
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

/// Makes up each weight that is asked for, and keeps it as a safetensors file does.
class SeededWeights : public transformers::Weights {
 public:
  explicit SeededWeights(unsigned seed) : Weights({}, "the seeded file"), seed_(seed) {}

  Tensor get(const std::string& name, const Shape& shape) override {
    if (!made_.contains(name)) made_.emplace(name, seeded_weight(name, shape, seed_++));
    return made_.at(name);
  }

  const std::map<std::string, Tensor>& made() const { return made_; }

 private:
  unsigned seed_;
  std::map<std::string, Tensor> made_;
};

}  // namespace

void write_seeded_detr(const fs::path& folder, std::string_view config, unsigned seed) {
  const Json document = Json::parse(config);
  const Json labels = document["id2label"];
  SeededWeights seeded(seed);
  Model model{.preprocess = Preprocess{.resize = ResizeMode::kStretch}};
  model.head.classes = labels ? static_cast<int>(labels.keys().size()) : 2;
  transformers::find_architecture(document["model_type"].text())
      ->build({transformers::Config(document), seeded}, model);

  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, tensor] : seeded.made()) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})",
                                  name, tensor.shape(), data.size(),
                                  data.size() + tensor.byte_size()));
    data.append(static_cast<const char*>(tensor.data()), tensor.byte_size());
  }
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
