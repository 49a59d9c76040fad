// What must hold for every row of the tables in src/resolve/settings.cpp.
#include "resolve/settings.hpp"

#include "cli/cells_test.hpp"
#include "formats/onnx/onnx.hpp"
#include "network/builder.hpp"

namespace besra::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::vector<Setting> every_row() {
  static Options options;
  static BuildOptions build;
  static ServingOptions serving;
  static VideoOptions video;
  static TrackerOptions tracker;
  std::vector<Setting> rows;
  for (const auto& table : {settings_of(options), private_settings_of(options), settings_of(build),
                            settings_of(serving), settings_of(video), settings_of(tracker)}) {
    rows.insert(rows.end(), table.begin(), table.end());
  }
  return rows;
}

std::string source_text(const char* path) { return std::string(read_text(source_folder() / path)); }

TEST(SettingsTable, TheManualListsEachRow) {
  const std::string by_name = source_text("docs/c-api.md");
  std::string manual;
  for (const auto& page : fs::directory_iterator(source_folder() / "docs")) {
    if (page.path().extension() == ".md") manual += read_text(page.path());
  }
  for (const Setting& row : every_row()) {
    EXPECT_NE(by_name.find('`' + row.name + '`'), by_name.npos) << row.name << " in c-api.md";
    EXPECT_NE(manual.find("--" + row.name), manual.npos) << "the flag " << row.name;
  }
  const std::string keys = source_text("docs/config.md");
  for (const SettingText& row : written_settings({}))
    EXPECT_NE(keys.find('`' + row.name + '`'), keys.npos) << row.name << " in config.md";
}

TEST(SettingsTable, PythonHasATypeForEachRow) {
  const std::string python = source_text("python/besra/_options.py") +
                             source_text("python/besra/_video.py") +
                             source_text("python/besra/_models.py");
  const std::map<std::string, std::string> renamed{
      {"stream", "streams"}, {"input-option", "input_options"}, {"track-score", "score"}};
  for (const Setting& row : every_row()) {
    std::string keyword = renamed.contains(row.name) ? renamed.at(row.name) : row.name;
    std::ranges::replace(keyword, '-', '_');
    EXPECT_NE(python.find(' ' + keyword + ": "), python.npos) << keyword;
  }
}

class Settings : public CellsTest {
 protected:
  Settings() {
    Image picture(200, 100);
    paint_cell(picture, 0, 1, 0);
    paint_cell(picture, 1, 1, 0, 200);
    paint_cell(picture, 2, 0, 1, 170);
    paint_cell(picture, 0, 0, 0, 230);
    paint_cell(picture, 0, 0, 1, 230);
    write_image(folder_ / "b.png", picture);
    folder_.write("other.txt", "x\ny\n");
  }

  std::string out_of(const std::string& arguments) const {
    const Outcome outcome = besra(arguments);
    EXPECT_EQ(outcome.status, 0) << arguments << ": " << outcome.errors;
    return outcome.out;
  }

  std::string detect(const std::string& model) const {
    return out_of(fmt::format("detect {} b.png --format jsonl", model));
  }

  nlohmann::json setting(const std::string& model, const std::string& name) const {
    return nlohmann::json::parse(out_of("inspect --format json " + model))["settings"][name];
  }

  /// A classifier that says nothing of its pre-processing.
  void write_silent_model() const {
    NetworkBuilder net;
    const std::string image = net.input({"x", DType::kF32, {1, 3, 32, 32}});
    net.output(net.add("GlobalAveragePool", {image}), {"y", DType::kF32, {1, 3, 1, 1}});
    folder_.write("silent/means.onnx", write_onnx(std::move(net).finish()));
  }
};

TEST_F(Settings, EachMeansTheSameFromAFlagAConfigAndAnEngine) {
  struct Example {
    std::string value;
    std::string other_flags;
    bool changes_boxes = true;
  };
  const std::multimap<std::string, Example> examples{
      {"weights", {"cells.weights", "", false}},
      {"head", {"darknet", "", false}},
      {"labels", {"other.txt"}},
      {"size", {"64x32"}},
      {"resize", {"top-left"}},
      {"interpolation", {"bicubic"}},
      {"pad-value", {"255", "--resize top-left"}},
      {"color", {"bgr"}},
      {"mean", {"40,0,0"}},
      {"std", {"300,300,300"}},
      {"score", {"0.95"}},
      {"iou", {"1", "--tile 100x100 --nms agnostic --multi-label", false}},
      {"iou", {"1", "--nms agnostic --multi-label"}},
      {"top-k", {"1"}},
      {"max-detections", {"1"}},
      {"max-detections", {"1", "--tile 64x64"}},
      {"classes", {"1"}},
      {"nms", {"agnostic", "--multi-label"}},
      {"multi-label", {"true"}},
      {"tile", {"64x64"}},
      {"tile-overlap", {"0.6", "--tile 64x64"}},
      {"device", {"cpu", "", false}},
      {"backend", {"reference", "", false}},
      {"precision", {"fp32", "", false}},
      {"threads", {"1", "", false}},
      {"performance", {"low", "", false}},
      {"batch", {"1,2,2", "", false}},
      {"levels", {"0,200"}},
      {"recursive", {"false", "", false}},
      {"overwrite", {"true", "", false}}};
  for (const SettingText& row : written_settings({})) {
    if (row.name == "anchors") continue;  // A Darknet model takes none: see the next test.
    if (row.name == "prompt" || row.name == "text-model")
      continue;  // Nor these: see test_prompts.py.
    const auto [first, last] = examples.equal_range(row.name);
    ASSERT_NE(first, last) << "a new row needs an example here: " << row.name;
    for (const auto& [name, example] : std::ranges::subrange(first, last)) {
      const std::string others = ' ' + example.other_flags;
      const std::string flags = fmt::format("cells.cfg --{}={}", name, example.value) + others;
      SCOPED_TRACE(flags);
      const std::string expected = detect(flags);
      if (example.changes_boxes) {
        EXPECT_NE(expected, detect("cells.cfg" + others));
      }
      folder_.write("c.yaml", fmt::format("model: cells.cfg\n{}: {}\n", name, example.value));
      EXPECT_EQ(detect("c.yaml" + others), expected);
      out_of("build -o e.besra " + flags);
      EXPECT_EQ(detect("e.besra"), expected);
      using enum Setting::Group;
      const bool is_of_model =
          std::ranges::count(std::array{kHead, kPreprocess, kSelection, kTiling}, row.group) > 0;
      if (name == "labels" || !(is_of_model || row.is_stored)) continue;
      for (const std::string& model : {"c.yaml" + others, std::string("e.besra")}) {
        const nlohmann::json shown = setting(model, name);
        EXPECT_EQ(shown["value"], example.value) << model;
        EXPECT_EQ(shown["evidence"], "given") << model;
      }
    }
  }
}

TEST_F(Settings, AnchorsMeanTheSameFromAFlagAConfigAndAnEngine) {
  // Three raw YOLOv5 maps, in which every cell is sure of its one class.
  NetworkBuilder net;
  const std::string image = net.input({"x", DType::kF32, {1, 3, 64, 64}});
  for (const int64_t stride : {8, 16, 32}) {
    Tensor bias(DType::kF32, {18});
    for (const int channel : {4, 5}) bias.values<float>()[channel] = 4;
    const std::string map =
        net.add("Conv", {image, net.weight(Tensor(DType::kF32, {18, 3, 1, 1})), net.weight(bias)},
                {{"strides", std::vector{stride, stride}}});
    net.output(map, {fmt::format("p{}", stride), DType::kF32, {1, 18, 64 / stride, 64 / stride}});
  }
  folder_.write("raw.onnx", write_onnx(std::move(net).finish()));
  const std::string anchors = "3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20";
  const std::string flags = "raw.onnx --head yolov5 --anchors " + anchors;
  const std::string expected = detect(flags);
  EXPECT_THAT(expected, HasSubstr("class_id"));
  folder_.write("c.yaml", "model: raw.onnx\nhead: yolov5\nanchors: " + anchors);
  EXPECT_EQ(detect("c.yaml"), expected);
  out_of("build -o e.besra " + flags);
  EXPECT_EQ(detect("e.besra"), expected);
  EXPECT_EQ(setting("e.besra", "anchors")["value"], anchors);
}

TEST_F(Settings, FlagsGoOverAConfigOverAnEngineOverTheModelsFiles) {
  out_of("build cells.cfg -o e.besra --score 0.3 --iou 0.3 --top-k 3");
  folder_.write("c.yaml", "model: e.besra\nscore: 0.4\niou: 0.4\n");
  const auto shown = [&](const char* name) {
    const nlohmann::json found = setting("c.yaml --score 0.5", name);
    return fmt::format("{}, {}, {}", found.value("value", ""), found.value("evidence", ""),
                       found.value("reason", ""));
  };
  EXPECT_EQ(shown("score"), "0.5, given, from a flag or an option");
  EXPECT_EQ(shown("iou"), "0.4, given, from c.yaml");
  EXPECT_EQ(shown("top-k"), "3, given, stored with the model");
  EXPECT_THAT(shown("color"), testing::StartsWith("rgb, stated"));
  EXPECT_THAT(out_of("inspect c.yaml"), HasSubstr("score, iou: from c.yaml (given)"));
}

TEST_F(Settings, DetectSaysOnceWhatWasOnlyAssumed) {
  write_silent_model();
  const std::string said = besra("detect silent/means.onnx a.png b.png").errors;
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  EXPECT_THAT(said, testing::AllOf(HasSubstr("assumed"), HasSubstr("color rgb")));
  EXPECT_EQ(setting("silent/means.onnx", "color")["evidence"], "assumed");
  EXPECT_EQ(setting("silent/means.onnx", "size")["evidence"], "proved");
  EXPECT_THAT(besra("detect silent/means.onnx a.png --color rgb").errors, Not(HasSubstr("color")));
  EXPECT_EQ(besra("detect cells.cfg a.png").errors, "");
}

}  // namespace
}  // namespace besra::test
