#include <random>

#include "formats/onnx/onnx.hpp"
#include "formats/open.hpp"
#include "lower/lower.hpp"
#include "network/builder.hpp"
#include "onnx.pb.h"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::fails_with;
using testing::ElementsAre;
using Ints = std::vector<int64_t>;

Model read(const std::string& content, const fs::path& folder = {}) {
  return read_onnx({bytes_of(content), {}}, folder);
}

Network small_network() {
  NetworkBuilder builder;
  const std::string x = builder.input({"x", DType::kF32, {-1, 2, 4, 4}});
  const std::string weights = builder.weight(test::random_tensor({3, 2, 3, 3}, 1));
  std::string y = builder.add("Conv", {x, weights}, {{"pads", Ints{1, 1, 1, 1}}});
  y = builder.add("LeakyRelu", {y}, {{"alpha", 0.1F}});
  y = builder.add("Resize", {y, "", builder.weight(make_vector<float>({1, 1, 2, 2}))},
                  {{"mode", std::string("linear")}});
  y = builder.add("Reshape", {y, builder.ints({0, 3, -1})});
  builder.output(builder.add("Softmax", {y}, {{"axis", int64_t{1}}}), {"y"});
  return std::move(builder).finish();
}

/// y = x + w, with `w` left for the test to store.
onnx::ModelProto adding_model() {
  onnx::ModelProto proto;
  proto.ParseFromString(write_onnx(
      {.inputs = {{"x", DType::kF32, {2}}},
       .outputs = {{"y"}},
       .weights = {{"w", Tensor(DType::kF32, {2})}},
       .layers = {{.type = "Add", .name = "add", .inputs = {"x", "w"}, .outputs = {"y"}}}}));
  proto.mutable_graph()->mutable_initializer(0)->clear_raw_data();
  return proto;
}

onnx::TensorProto& weight_of(onnx::ModelProto& proto) {
  return *proto.mutable_graph()->mutable_initializer(0);
}

std::vector<float> add_to_ten(const Model& model) {
  return to_vector<float>(interpret(model.network, std::array{make_vector<float>({10, 10})})[0]);
}

TEST(OnnxFile, KeepsANetworkThroughWritingAndReading) {
  Network network = small_network();
  const std::array input{test::random_tensor({2, 2, 4, 4}, 2)};
  const Model model = read(write_onnx(network, {{"task", "detect"}}));
  EXPECT_EQ(model.metadata.at("task"), "detect");
  EXPECT_THAT(model.network.inputs[0].shape, ElementsAre(-1, 2, 4, 4));
  EXPECT_TRUE(
      test::all_close(interpret(model.network, input)[0], interpret(network, input)[0], 0, 0));

  network.layers[1].domain = "com.example";
  network.other_opsets = {{"com.example", 3}};
  EXPECT_EQ(read(write_onnx(network)).network.other_opsets, network.other_opsets);
}

TEST(OnnxFile, MakesUpNoTypeForASubgraphsValues) {
  onnx::ModelProto proto = adding_model();
  weight_of(proto).mutable_float_data()->Resize(2, 1);
  onnx::AttributeProto& attribute = *proto.mutable_graph()->mutable_node(0)->add_attribute();
  attribute.set_name("body");
  attribute.set_type(onnx::AttributeProto::GRAPH);
  onnx::GraphProto& body = *attribute.mutable_g();
  for (const char* name : {"scalar", "any rank", "sequence"}) body.add_input()->set_name(name);
  const auto type = [&](int input) { return body.mutable_input(input)->mutable_type(); };
  for (const int i : {0, 1})
    type(i)->mutable_tensor_type()->set_elem_type(onnx::TensorProto::INT64);
  type(0)->mutable_tensor_type()->mutable_shape();
  type(2)->mutable_sequence_type();
  body.add_output()->set_name("scalar");

  proto.ParseFromString(write_onnx(read(proto.SerializeAsString()).network));
  const onnx::GraphProto& written = proto.graph().node(0).attribute(0).g();
  // ONNX Runtime needs the rank of a Loop's counter.
  EXPECT_TRUE(written.input(0).type().tensor_type().has_shape());
  EXPECT_FALSE(written.input(1).has_type());
  EXPECT_FALSE(written.input(2).has_type());
  EXPECT_FALSE(written.output(0).has_type());
}

TEST(OnnxFile, SortsNodesAndRefusesACycle) {
  Network network = small_network();
  std::ranges::reverse(network.layers);
  EXPECT_EQ(read(write_onnx(network)).network.layers.front().type, "Conv");
  network.layers.back().inputs[0] = network.layers[1].outputs[0];
  EXPECT_THAT([&] { read(write_onnx(network)); }, fails_with("cycle"));
}

TEST(OnnxFile, ReadsHalfWeightsFromTheTypedField) {
  onnx::ModelProto proto = adding_model();
  weight_of(proto).set_data_type(onnx::TensorProto::FLOAT16);
  for (const int bits : {0x3C00, 0xC000}) weight_of(proto).add_int32_data(bits);
  EXPECT_THAT(add_to_ten(read(proto.SerializeAsString())), ElementsAre(11, 8));
}

TEST(OnnxFile, TakesNoWeightForAnInput) {
  onnx::ModelProto proto = adding_model();
  weight_of(proto).mutable_float_data()->Resize(2, 1);
  proto.mutable_graph()->add_input()->set_name("w");
  EXPECT_EQ(read(proto.SerializeAsString()).network.inputs.size(), 1);
}

TEST(OnnxFile, RefusesAWeightThatClaimsMoreThanItHolds) {
  onnx::ModelProto proto = adding_model();
  weight_of(proto).set_raw_data("1234");
  EXPECT_THAT([&] { read(proto.SerializeAsString()); }, fails_with("tensor 'w': has 4 bytes"));
  weight_of(proto).add_dims(int64_t{1} << 60);
  EXPECT_THAT([&] { read(proto.SerializeAsString()); }, fails_with("limit"));
}

TEST(OnnxFile, InlinesFunctionsAndRefusesEndlessOnes) {
  onnx::ModelProto proto = adding_model();
  weight_of(proto).mutable_float_data()->Resize(2, 1);
  onnx::NodeProto& call = *proto.mutable_graph()->mutable_node(0);
  onnx::FunctionProto& function = *proto.add_functions();
  function.set_name("Plus");
  for (const char* name : {"w", "x"}) function.add_input(name);
  function.add_output("y");
  *function.add_node() = call;
  function.mutable_node(0)->set_op_type("Sub");
  call.set_op_type("Plus");
  EXPECT_THAT(add_to_ten(read(proto.SerializeAsString())), ElementsAre(-9, -9));

  function.mutable_node(0)->set_op_type("Plus");
  EXPECT_THAT([&] { read(proto.SerializeAsString()); }, fails_with("nested past the limit"));
}

TEST(OnnxFile, RefusesEveryTruncation) {
  const std::string content = write_onnx(small_network());
  for (std::size_t size = 0; size < content.size(); ++size) {
    EXPECT_THROW(read(content.substr(0, size)), Error) << size;
  }
}

TEST(OnnxFile, RunsOrRefusesAfterAnyDamage) {
  const std::string content = write_onnx(small_network());
  const std::array input{test::random_tensor({1, 2, 4, 4}, 2)};
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = content;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      lower(read(damaged).network, std::array{input[0].shape()});
    } catch (const Error& error) {
      EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

class ExternalData : public testing::Test {
 protected:
  ExternalData() { store("model/data/w.bin", 12); }

  /// The first `size` bytes of the floats 0, 1 and 2.
  void store(const fs::path& name, std::size_t size) const {
    const std::array<float, 3> values{0, 1, 2};
    folder.write(name, Bytes{std::as_bytes(std::span(values)), {}}.text().substr(0, size));
  }

  static std::string model_that_names(const std::string& location) {
    onnx::ModelProto proto = adding_model();
    weight_of(proto).set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", "4"}}) {
      auto& entry = *weight_of(proto).add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return proto.SerializeAsString();
  }

  Model load(const std::string& location) const {
    return open_model(folder.write("model/m.onnx", model_that_names(location)), {}).model;
  }

  test::TempFolder folder;
};

TEST_F(ExternalData, IsFoundBesideTheModelFromAnyFolder) {
  EXPECT_THAT(add_to_ten(load("data/w.bin")), ElementsAre(11, 12));
  const fs::path before = fs::current_path();
  fs::current_path(folder / "model");
  const Model by_bare_name = open_model("m.onnx", {}).model;
  fs::current_path(before);
  EXPECT_THAT(add_to_ten(by_bare_name), ElementsAre(11, 12));
}

TEST_F(ExternalData, NeedsAFolderForAModelInMemory) {
  const std::string content = model_that_names("data/w.bin");
  EXPECT_THAT(add_to_ten(read(content, folder / "model")), ElementsAre(11, 12));
  EXPECT_THAT([&] { read(content); }, fails_with("needs the folder"));
}

TEST_F(ExternalData, IsRefusedByNameWhenMissingOrShort) {
  EXPECT_THAT([&] { load("gone.bin"); }, fails_with("external data 'gone.bin': No such file"));
  store("model/short.bin", 11);
  EXPECT_THAT([&] { load("short.bin"); }, fails_with("'short.bin': the file has 11 bytes"));
}

TEST_F(ExternalData, StaysWithinTheModelsFolder) {
  store("outside.bin", 12);
  fs::create_symlink(folder / "outside.bin", folder / "model/link.bin");
  for (const std::string& location :
       {std::string("../outside.bin"), std::string("data/../../outside.bin"),
        std::string("link.bin"), (folder / "outside.bin").string()}) {
    EXPECT_THAT([&] { load(location); }, fails_with("model's folder")) << location;
  }
}

TEST_F(ExternalData, MayBeABlobOfTheHubCacheThatHoldsTheModel) {
  const auto through_link = [&](const fs::path& snapshot, const fs::path& blob) {
    store(blob, 12);
    const fs::path model = folder.write(snapshot / "m.onnx", model_that_names("w.bin"));
    fs::create_symlink(folder / blob, folder / snapshot / "w.bin");
    return add_to_ten(open_model(model, {}).model);
  };
  const fs::path snapshots = "hub/models--a--b/snapshots";
  EXPECT_THAT(through_link(snapshots / "1", "hub/models--a--b/blobs/e1"), ElementsAre(11, 12));
  EXPECT_THAT(through_link(snapshots / "2/onnx", "hub/blobs/ab/abcd"), ElementsAre(11, 12));
  EXPECT_THAT([&] { through_link(snapshots / "3", "blobs/ab/abcd"); }, fails_with("leads out"));
  EXPECT_THAT([&] { through_link("hub/other/snapshots/1", "hub/blobs/ab/abcd"); },
              fails_with("leads out"));
}

TEST(NotOnnx, IsNamedWithTheWayToGetOnnx) {
  using namespace std::string_literals;
  const test::TempFolder folder;
  const std::string padding(64, '\1');
  const std::pair<std::string, const char*> files[] = {
      {"PK\x03\x04"s + padding + "best/data.pkl", "PyTorch checkpoint"},
      {"\x80\x02\x8A\x0A"s + padding, "PyTorch checkpoint"},
      {"ptrt"s + padding, "TensorRT plan"},
      {"ftrt"s + padding, "TensorRT plan"},
      {"\x08\0\0\0{\"a\": 1}ftrt"s + padding, "TensorRT plan"},
  };
  for (const auto& [content, kind] : files) {
    const auto load = [&, path = folder.write("model.onnx", content)] {
      open_model(path, {}).model;
    };
    EXPECT_THAT(load, testing::AllOf(fails_with(kind), fails_with("format=onnx"),
                                     fails_with("model.onnx")));
  }
}

}  // namespace
}  // namespace besra
