#include "protobuf.hpp"
#include "support.hpp"

namespace besra::test {
namespace {

using Slots = std::map<std::string, std::string>;

std::string float_tensor(const Shape& shape) {
  std::string description = number(1, 5);
  for (const int64_t extent : shape) description += number(2, extent);
  return description;
}

std::string variable(const std::string& name, const Shape& shape, bool saved = false) {
  return field(3, field(1, name) +
                      field(2, number(1, 7) + field(3, field(1, float_tensor(shape)))) +
                      number(3, saved ? 1 : 0));
}

std::string integer(const std::string& name, int64_t value) {
  return field(4, field(1, name) + number(3, value));
}

std::string real(const std::string& name, float value) {
  return field(4, field(1, name) + '\x25' + raw(make_scalar(value)));
}

std::string op(const std::string& type, const Slots& inputs, const Slots& outputs,
               const std::string& attributes = "") {
  std::string content = field(3, type) + attributes;
  for (const auto& [slot, name] : inputs) content += field(1, field(1, slot) + field(2, name));
  for (const auto& [slot, name] : outputs) content += field(2, field(1, slot) + field(2, name));
  return field(4, content);
}

std::string saved(const Tensor& tensor) {
  const std::string description = float_tensor(tensor.shape());
  return std::string(16, '\0') + raw(make_scalar(static_cast<int>(description.size()))) +
         description + raw(tensor);
}

/// Its input scales the scores of each class, for three boxes of which the first two overlap.
std::string program(const std::string& type = "elementwise_mul") {
  return field(
      1, number(1, 0) + variable("scores", {1, 2, 3}, true) + variable("boxes", {1, 3, 4}, true) +
             variable("x", {-1, 2}) + variable("scaled", {-1, 2, 3}) + variable("y", {-1, 6}) +
             op("feed", {{"X", "feed"}}, {{"Out", "x"}}) +
             op(type, {{"X", "scores"}, {"Y", "x"}}, {{"Out", "scaled"}}, integer("axis", 0)) +
             op("multiclass_nms3", {{"BBoxes", "boxes"}, {"Scores", "scaled"}}, {{"Out", "y"}},
                integer("background_label", -1) + real("score_threshold", 0.3F) +
                    real("nms_threshold", 0.5F)) +
             op("fetch", {{"X", "y"}}, {{"Out", "fetch"}}));
}

/// By name, not in the program's order.
std::string parameters() {
  return saved(floats({1, 3, 4}, {0, 0, 10, 10, 1, 0, 11, 10, 20, 20, 30, 30})) +
         saved(floats({1, 2, 3}, {0.8F, 0.9F, 0.1F, 1, 0.2F, 0.2F}));
}

TEST(Paddle, BroadcastsFromAnAxisAndSuppressesByClass) {
  const TempFolder folder;
  const fs::path weights = folder.write("model.pdiparams", parameters());
  EXPECT_TRUE(
      all_close(run(folder.write("model.pdmodel", program()), {floats({1, 2}, {1, 0.5F})})[0],
                floats({2, 6}, {0, 0.9F, 1, 0, 11, 10, 1, 0.5F, 0, 0, 10, 10})));
  EXPECT_THAT([&] { Session{weights}; }, fails_with("Name its .pdmodel"));
}

TEST(Paddle, NoDetectionsAreNoRows) {
  EXPECT_EQ(run(in_memory(program(), parameters()), {floats({1, 2}, {0, 0})})[0].shape(),
            (Shape{0, 6}));
}

TEST(Paddle, ErrorsNameTheOperatorOrTheParameter) {
  EXPECT_THAT([] { Session(in_memory(program("kron"), parameters())); },
              fails_with("operator 'scaled' (kron)"));
  EXPECT_THAT([] { Session(in_memory(program(), saved(floats({1}, {0})))); },
              fails_with("parameter 'boxes'"));
}

TEST(Paddle, DamagedFilesAreErrors) {
  damage(program(), [](const std::string& bytes) { Session(in_memory(bytes, parameters())); });
  damage(parameters(), [](const std::string& bytes) { Session(in_memory(program(), bytes)); });
}

}  // namespace
}  // namespace besra::test
