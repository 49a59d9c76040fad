// Whatever a user appends to a detector, Besra gives what the graph's own outputs mean, or refuses.

#include "besra/image.hpp"
#include "edited_head.hpp"
#include "lower/lower.hpp"
#include "runtime/image_runner.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

constexpr float kLeast = 0.02F;
using Row = std::array<float, 6>;  ///< Class, score and corners.

/// Squares of 8x8 pixels in random colours, and the same as the network takes them.
std::pair<Image, Tensor> squares(unsigned seed) {
  Image image(96, 64);
  const Tensor input(DType::kF32, {1, 3, 64, 96});
  const Tensor colors = random_tensor({8, 12, 3}, seed, 0, 255);
  for (int i = 0; i < input.size(); ++i) {
    const int pixel = i / 3;
    const float level =
        std::floor(colors.values<float>()[(pixel / 96 / 8 * 12 + pixel % 96 / 8) * 3 + i % 3]);
    image.pixels()[i] = static_cast<std::uint8_t>(level);
    input.values<float>()[i % 3 * 64 * 96 + pixel] = level / 255;
  }
  return {std::move(image), input};
}

std::vector<Row> meant_rows(const EditedHead& head, const Tensor& input) {
  const std::vector<Tensor> meant = interpret(head.meaning, std::array{input});
  const std::vector<float> boxes = to_vector<float>(meant[0]);
  const std::vector<float> scores = to_vector<float>(meant[1]);
  const std::vector<float> ids = to_vector<float>(meant[2]);
  std::vector<Row> rows;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (!(scores[i] > kLeast)) continue;
    Row& row = rows.emplace_back(Row{ids[i], 100 * scores[i]});
    for (int k = 0; k < 4; ++k)
      row[2 + k] = std::clamp(boxes[4 * i + k], 0.0F, k % 2 == 0 ? 96.0F : 64.0F);
  }
  return rows;
}

std::optional<ImageRunner> open_or_refuse(Model model, std::string& refusal) {
  OpenedModel opened{.model = std::move(model), .name = "edited"};
  opened.config.options.preprocess = {
      .color = ColorOrder::kRgb, .mean = {{0, 0, 0}}, .std = {{255, 255, 255}}};
  try {
    return std::optional<ImageRunner>(std::in_place, std::move(opened));
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), ErrorCode::kUnsupported) << error.what();
    refusal = error.what();
    return std::nullopt;
  }
}

class EditedHeads : public testing::TestWithParam<int> {};

TEST_P(EditedHeads, GiveTheGraphsOwnResultsOrAreRefused) {
  constexpr int kSeeds = 30;
  int refused = 0;
  std::string refusals;
  std::size_t compared = 0;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    const EditedHead head(static_cast<EditedHead::Family>(GetParam()), seed);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, head.description));
    std::string refusal;
    std::optional<ImageRunner> runner = open_or_refuse(head.model, refusal);
    if (!runner) {
      refused += head.is_obscure ? 0 : 1;
      if (!head.is_obscure) refusals += fmt::format("{}: {}\n", head.description, refusal);
      continue;
    }
    const auto [image, input] = squares(seed);
    // The graph's own threshold and NMS must hold without being asked for.
    const auto evidence = runner->model().evidence.find("score");
    DetectOptions options;
    if (evidence == runner->model().evidence.end() || evidence->second.source != Evidence::kStated)
      options.score = kLeast;
    if (!head.suppresses) options.nms = NmsMode::kNone;
    const Detections found = runner->detect(std::array<ImageView, 1>{image}, options).front();

    std::vector<Row> rows = meant_rows(head, input);
    compared += rows.size();
    EXPECT_EQ(found.size(), rows.size());
    const auto is_meant = [&](const Detection& d) {
      const Row own{
          static_cast<float>(d.class_id), 100 * d.score, d.box.x1, d.box.y1, d.box.x2, d.box.y2};
      const auto same = std::ranges::find_if(rows, [&](const Row& row) {
        return std::ranges::equal(row, own,
                                  [](float a, float b) { return std::abs(a - b) < 0.01F; });
      });
      return same != rows.end() && (rows.erase(same), true);
    };
    EXPECT_TRUE(std::ranges::all_of(found.items, is_meant));
  }
  EXPECT_LE(refused, kSeeds / 5) << refusals;
  EXPECT_GT(compared, 5 * kSeeds);
}

INSTANTIATE_TEST_SUITE_P(EachFamily, EditedHeads, testing::Range<int>(0, EditedHead::kFamilies));

TEST(Edits, SayWhyALiftWasDeclined) {
  TinyYolo y;
  const TinyYolo::Value table = y.yolov8();
  const TinyYolo::Value scores = y.add("Sqrt", {y.slice(table, 1, 4, 99)});
  std::string refusal;
  const auto runner =
      open_or_refuse(y.finish({y.concat({y.slice(table, 1, 0, 4), scores}, 1)}), refusal);
  ASSERT_TRUE(runner.has_value()) << refusal;
  EXPECT_THAT(runner->model().evidence.at("head").reason,
              testing::AllOf(testing::HasSubstr("computes the scores"), testing::HasSubstr("Sqrt"),
                             testing::Not(testing::HasSubstr("computes the boxes"))));
}

TEST(Edits, BoxesInAnUnknownFrameAreRefusedWhateverTheMetadataSays) {
  TinyYolo y;
  const TinyYolo::Value table = y.yolov8();
  Model model =
      y.finish({y.concat({y.times(y.slice(table, 1, 0, 4), 2), y.slice(table, 1, 4, 99)}, 1)});
  model.metadata = {{"task", "detect"}, {"stride", "16"}, {"names", "['a', 'b', 'c']"}};
  std::string refusal;
  EXPECT_FALSE(open_or_refuse(model, refusal).has_value());
  EXPECT_THAT(refusal, testing::HasSubstr("2 by 2 times its pixels"));
}

}  // namespace
}  // namespace besra::test
