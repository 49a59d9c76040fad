// Real exports of transformer blocks: each must give its framework's result, from a clean graph.
#include <map>

#include "core/file.hpp"
#include "formats/onnx/onnx.hpp"
#include "lower/lower.hpp"
#include "passes/passes.hpp"
#include "reference/reference.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

/// A stored export, and how many of some operators its optimised graph has.
struct Export {
  const char* name;
  int convolutions;
  int transposes = 0;  ///< Those of a channels-first input or output.
  int attentions = 1;
  int products = 0;
  int softmaxes = 0;
};

constexpr auto kExports = std::to_array<Export>({
    {"bert", 4},
    {"bert-eager-dynamo", 4},
    {"clip", 5, 1},
    {"dinov3", 5, 1},
    {"einsum", 2},
    {"grouped-causal-dynamo", 2},
    {"grouped-causal-opset-23", 2},
    {"mha-batch-first", 2},
    {"mha-batch-first-dynamo", 2},
    {"mha-sequence-first", 2},
    {.name = "onnx-runtime", .convolutions = 1, .attentions = 2},
    {"swin", 4},
    {"swin-padded-dynamo", 4},
    {"swin-v2", 4},
    {"timm-eva", 4},
    // Its bias is made of the queries' products with the positions of rows and of columns.
    {.name = "timm-sam", .convolutions = 4, .transposes = 4, .products = 2},
    {"timm-swin", 4},
    {"timm-vit", 4},
    {"ultralytics-area", 3, 2},
    {.name = "ultralytics-deformable", .convolutions = 3, .softmaxes = 1},
    {"ultralytics-psa", 3, 2},
    {"vit-dynamo", 5, 1},
    {"vit-opset-23", 5, 1},
});

void check(const Export& stored) {
  const fs::path folder = fs::path(BESRA_SPELLINGS) / stored.name;
  const Network network = read_onnx(map_file(folder / "model.onnx"), folder).network;
  std::vector<Tensor> inputs;
  std::vector<Shape> shapes;
  for (std::size_t i = 0; i < network.inputs.size(); ++i) {
    inputs.push_back(read_onnx_tensor(map_file(folder / fmt::format("input_{}.pb", i))));
    shapes.push_back(inputs.back().shape());
  }
  const Graph graph = optimize(lower(network, shapes).graph);
  SCOPED_TRACE(fmt::format("{}:\n{}", stored.name, to_string(graph)));
  EXPECT_TRUE(test::all_close(reference::run(graph, inputs).front(),
                              read_onnx_tensor(map_file(folder / "output_0.pb"))));

  std::map<std::string_view, int> left;
  for (const Node& node : graph.nodes()) ++left[name_of(node.op)];
  EXPECT_EQ(left["Attention"] + left["DeformableAttention"], stored.attentions);
  EXPECT_EQ(left["Conv"], stored.convolutions);
  EXPECT_EQ(left["Transpose"], stored.transposes);
  EXPECT_EQ(left["MatMul"], stored.products);
  EXPECT_EQ(left["Softmax"], stored.softmaxes);
}

TEST(Spellings, AreFusedAndKeepTheirResults) { std::ranges::for_each(kExports, check); }

}  // namespace
}  // namespace besra
