#include <flatbuffers/flatbuffer_builder.h>
#include <flatbuffers/flexbuffers.h>

#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "network/writer.hpp"
#include "passes/passes.hpp"
#include "support.hpp"

namespace besra::test {
namespace {

/// Writes FlatBuffer tables by slot number.
class Tables {
 public:
  using Place = flatbuffers::Offset<void>;

  template <class T>
  Place list(const std::vector<T>& values) {
    return builder_.CreateVector(values).Union();
  }
  Place text(const std::string& value) { return builder_.CreateString(value).Union(); }
  Place table(const std::map<int, Place>& places, const std::map<int, int>& numbers = {}) {
    const auto start = builder_.StartTable();
    for (const auto& [slot, place] : places) builder_.AddOffset(4 + 2 * slot, place);
    for (const auto& [slot, number] : numbers) builder_.AddElement(4 + 2 * slot, number, 0);
    return builder_.EndTable(start);
  }
  std::string finish(Place root) {
    builder_.Finish(root, "TFL3");
    return {reinterpret_cast<const char*>(builder_.GetBufferPointer()), builder_.GetSize()};
  }

 private:
  flatbuffers::FlatBufferBuilder builder_;
};

/// The input's six values are the scores of two boxes, nearly in one place: background, 0 and 1.
/// The best of them scales the offsets.
std::string ssd(bool regular_nms) {
  flexbuffers::Builder options;
  options.Map([&] {
    options.Int("max_detections", 3);
    options.Int("max_classes_per_detection", 1);
    options.Int("num_classes", 2);
    options.Bool("use_regular_nms", regular_nms);
    options.Float("nms_score_threshold", 0.5F);
    options.Float("nms_iou_threshold", 0.5F);
    for (const char* scale : {"y_scale", "x_scale", "h_scale", "w_scale"}) options.Float(scale, 10);
  });
  options.Finish();

  Tables t;
  std::vector<Tables::Place> buffers{t.table({})};
  std::vector<Tables::Place> tensors;
  const auto add = [&](const std::vector<int>& shape, const Tensor& content = {}) {
    if (content) {
      buffers.push_back(
          t.table({{0, t.text({static_cast<char*>(content.data()), content.byte_size()})}}));
    }
    const int buffer = content ? static_cast<int>(buffers.size()) - 1 : 0;
    tensors.push_back(
        t.table({{0, t.list(shape)}}, {{1, content.dtype() == DType::kI32 ? 2 : 0}, {2, buffer}}));
    return static_cast<int>(tensors.size()) - 1;
  };
  const int image = add({1, 2, 1, 3});
  const int shape = add({3}, make_vector<int>({1, 2, 3}));
  const int scores = add({1, 2, 3});
  const int axes = add({3}, make_vector<int>({0, 1, 2}));
  const int best = add({});
  const int offsets = add({1, 2, 4});
  const int shifts = add({1, 2, 4}, floats({8}, {0, 0, 0, 0, 1, 0, 0, 0}));
  const int anchors = add({2, 4}, floats({8}, {0.5F, 0.25F, 0.5F, 0.5F, 0.5F, 0.25F, 0.5F, 0.5F}));
  const std::vector<int> results{add({}), add({}), add({}), add({})};
  const std::vector operators{
      t.table({{1, t.list<int>({image, shape})}, {2, t.list<int>({scores})}}),
      t.table({{1, t.list<int>({scores, axes})}, {2, t.list<int>({best})}}, {{0, 2}}),
      t.table({{1, t.list<int>({shifts, best})}, {2, t.list<int>({offsets})}}, {{0, 3}}),
      t.table({{1, t.list<int>({offsets, scores, anchors})},
               {2, t.list(results)},
               {5, t.list(options.GetBuffer())}},
              {{0, 1}})};
  const std::vector codes{t.table({}, {{3, 22}}),
                          t.table({{1, t.text("TFLite_Detection_PostProcess")}}, {{3, 32}}),
                          t.table({}, {{3, 82}}), t.table({}, {{3, 18}})};
  const std::vector graphs{t.table({{0, t.list(tensors)},
                                    {1, t.list<int>({image})},
                                    {2, t.list(results)},
                                    {3, t.list(operators)}})};
  return t.finish(
      t.table({{1, t.list(codes)}, {2, t.list(graphs)}, {4, t.list(buffers)}}, {{0, 3}}));
}

TEST(TfLite, PostProcessingSuppressesAcrossClassesUnlessRegular) {
  const Tensor scores = floats({1, 2, 1, 3}, {1, 0.5F, 0, 1, 0, 0.75F});
  const std::vector<Tensor> fast = run(in_memory(ssd(false)), {scores});
  EXPECT_TRUE(all_close(fast[0], floats({1, 3, 4}, {0.3F, 0, 0.8F, 0.5F, 0, 0, 0, 0, 0, 0, 0, 0})));
  EXPECT_TRUE(all_close(fast[1], floats({1, 3}, {1, 0, 0})));
  EXPECT_TRUE(all_close(fast[3], floats({1}, {1})));
  const std::vector<Tensor> regular = run(in_memory(ssd(true)), {scores});
  EXPECT_TRUE(all_close(regular[2], floats({1, 3}, {0.75F, 0.5F, 0})));
  EXPECT_TRUE(all_close(regular[3], floats({1}, {2})));
}

TEST(TfLite, ALabelMapsBackgroundShiftsNoName) {
  const TempFolder folder;
  folder.write("labelmap.txt", "???\ncat\ndog\n");
  const std::array<std::uint8_t, 6> pixels{255, 0, 0, 255, 0, 255};
  Image image(1, 2);
  std::ranges::copy(pixels, image.pixels().begin());
  const Detections found = Detector(folder.write("ssd.tflite", ssd(false))).detect(image);
  ASSERT_EQ(found.items.size(), 1);
  EXPECT_EQ(found.items[0].label, "dog");
  EXPECT_NEAR(found.items[0].box.y1, 0.6, 1e-5);
  EXPECT_NEAR(found.items[0].box.x2, 0.5, 1e-5);
}

struct Operand {
  int type;  ///< TFLite's code.
  std::vector<int> shape;
  float scale = 0;
  int64_t zero = 0;
  std::string content{};
};
enum { kFloat32 = 0, kUint8 = 3 };

/// The first operand is the model's input, and the last its output.
std::string one_operator(int code, const std::vector<Operand>& operands) {
  Tables t;
  std::vector<Tables::Place> buffers{t.table({})};
  std::vector<Tables::Place> tensors;
  std::vector<int> inputs;
  for (const Operand& operand : operands) {
    const auto coding =
        t.table({{2, t.list(std::vector{operand.scale})}, {3, t.list(std::vector{operand.zero})}});
    inputs.push_back(static_cast<int>(tensors.size()));
    tensors.push_back(t.table({{0, t.list(operand.shape)}, {4, coding}},
                              {{1, operand.type}, {2, inputs.back() + 1}}));
    buffers.push_back(t.table({{0, t.text(operand.content)}}));
  }
  const auto output = t.list(std::vector{inputs.back()});
  inputs.pop_back();
  const std::vector operators{t.table({{1, t.list(inputs)}, {2, output}})};
  const std::vector codes{t.table({}, {{3, code}})};
  const std::vector graphs{t.table(
      {{0, t.list(tensors)}, {1, t.list(std::vector{0})}, {2, output}, {3, t.list(operators)}})};
  return t.finish(
      t.table({{1, t.list(codes)}, {2, t.list(graphs)}, {4, t.list(buffers)}}, {{0, 3}}));
}

TEST(TfLite, AUint8FilterIsSignedOnlyForAFloatInput) {
  constexpr int kFullyConnected = 9;
  const Operand filter{kUint8, {1, 2}, 0.5F, 0, "\xFE\x06"};
  const auto result = [&](const Operand& input, const Operand& output, const Tensor& x) {
    const std::string model = one_operator(kFullyConnected, {input, filter, output});
    return run(in_memory(model), {x})[0].to(DType::kF32);
  };
  const Tensor x = floats({1, 2}, {1, 1});
  EXPECT_TRUE(all_close(result({kFloat32, {1, 2}}, {kFloat32, {1, 1}}, x), floats({1, 1}, {2})));
  EXPECT_TRUE(all_close(result({kUint8, {1, 2}, 1}, {kUint8, {1, 1}, 1}, x.to(DType::kU8)),
                        floats({1, 1}, {130})));
}

TEST(TfLite, CastIgnoresScales) {
  constexpr int kCast = 53;
  const Operand real{kFloat32, {2}};
  const Operand coded{kUint8, {2}, 0.5F, 100};
  const Tensor x = floats({2}, {3, 200});
  EXPECT_TRUE(
      all_close(run(in_memory(one_operator(kCast, {coded, real})), {x.to(DType::kU8)})[0], x));
  EXPECT_TRUE(
      all_close(run(in_memory(one_operator(kCast, {real, coded})), {x})[0].to(DType::kF32), x));
}

TEST(TfLite, DamagedFilesAreErrors) {
  damage(ssd(true), [](const std::string& bytes) { Session(in_memory(bytes)); });
}

TEST(TfLite, PassesTheLayerCases) {
  BESRA_SKIP_WITHOUT_SHARED();
  int cases = 0;
  for (const auto& entry : fs::directory_iterator(shared_folder() / "data/layer-cases/tflite")) {
    if (entry.path().extension() != ".tflite") continue;
    SCOPED_TRACE(entry.path().filename());
    ++cases;
    const auto stored = [&](const char* kind, std::size_t index, const TensorType& type) {
      const Bytes bytes =
          map_file(fs::path(entry.path()).replace_extension(fmt::format("{}{}", kind, index)));
      return tensor_from_bytes(type, bytes.text().substr(1));
    };
    const Session session(entry.path());
    std::vector<Tensor> inputs;
    for (TensorInfo input : session.inputs()) {
      std::ranges::replace(input.shape, -1, 1);
      inputs.push_back(stored("inp", inputs.size(), {input.dtype, input.shape}));
    }
    const std::vector<Tensor> outputs = session.run(inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(all_close(outputs[i], stored("out", i, type_of(outputs[i]))));
    }
  }
  EXPECT_EQ(cases, 61);
}

TEST(Layout, NoTransposeFeedsAConvolution) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path file = shared_folder() / "data/models/opencv-face-ssd/opencv_face_detector.pbtxt";
  const Graph graph =
      optimize(lower(open_model(file, {}).model.network, {{{1, 300, 300, 3}}}).graph);
  EXPECT_EQ(std::ranges::count_if(graph.nodes(),
                                  [](const Node& node) {
                                    return node.as<op::Transpose>() != nullptr &&
                                           node.name.find("detection_out") == std::string::npos;
                                  }),
            0);
}

}  // namespace
}  // namespace besra::test
