// Runs folders of ONNX's own test cases: a model, its inputs and the outputs that it must give.
#include <cstdlib>

#include "backends/registry/registry.hpp"
#include "formats/onnx/onnx.hpp"
#include "runtime/network_runner.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

constexpr const char* kDistribution = "/usr/share/libonnx-testdata/data/node";

// The tolerances of ONNX's own runner.
constexpr double kAbsolute = 1e-7;
constexpr double kRelative = 1e-3;
constexpr double kRelativeBfloat = 0x1p-6;

/// What docs/operators.md says that Besra lacks, by the words of its refusal. Any other refusal
/// fails the test.
constexpr auto kStatedLimits = std::to_array<std::string_view>({
    "the operator is not supported",
    "the element type",
    "inputs and outputs must be tensors",
    "a window over 3 axes",
    "which is not a batch of images",
    "cubic' is not supported",
    "(MaxPool): its output 1",
    "(RoiAlign): the mode 'max'",
    "training",
});

/// Cases that ONNX has corrected since the release that distributions package. They stored a
/// bfloat16 as a uint16, and aligned corners by a size that is not a whole number.
bool is_outdated(const fs::path& name) {
  return name.string().find("BFLOAT16") != std::string::npos ||
         name == "test_resize_downsample_scales_linear_align_corners" ||
         name == "test_resize_downsample_scales_cubic_align_corners";
}

struct NodeCase {
  Network network;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

std::vector<Tensor> read_tensors(const fs::path& folder, std::string_view role) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path path = folder / fmt::format("{}_{}.pb", role, tensors.size());
    if (!fs::exists(path)) return tensors;
    tensors.push_back(read_onnx_tensor(map_file(path)));
  }
}

NodeCase read_case(const fs::path& folder) {
  Network network = read_onnx(map_file(folder / "model.onnx"), folder).network;
  check_operators(network);
  const fs::path data = fs::exists(folder / "input_0.pb") ? folder : folder / "test_data_set_0";
  return {std::move(network), read_tensors(data, "input"), read_tensors(data, "output")};
}

/// In a real model, shapes, axes and weights are constants. That takes a layer from the interpreter
/// and on to the back end's kernels.
NodeCase with_one_input(NodeCase given) {
  while (given.inputs.size() > 1) {
    given.network.weights[given.network.inputs.back().name] = given.inputs.back();
    given.network.inputs.pop_back();
    given.inputs.pop_back();
  }
  return given;
}

testing::AssertionResult passes(const NodeCase& node_case, const Options& options) {
  std::vector<Tensor> outputs;
  NetworkRunner("case", node_case.network, options).run(node_case.inputs, outputs);
  if (outputs.size() != node_case.outputs.size()) {
    return testing::AssertionFailure() << "gives " << outputs.size() << " outputs";
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const double relative = outputs[i].dtype() == DType::kBf16 ? kRelativeBfloat : kRelative;
    auto close = test::all_close(outputs[i], node_case.outputs[i], kAbsolute, relative);
    if (!close)
      return close << " in output " << i << " on the back end '" << options.backend << "'";
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult passes_everywhere(const NodeCase& given, std::span<const Options> places) {
  for (const NodeCase& node_case : {given, with_one_input(given)}) {
    for (const Options& options : places) {
      if (auto result = passes(node_case, options); !result) return result;
    }
  }
  return testing::AssertionSuccess();
}

const std::vector<Options> kOnCpu{{.backend = "reference"}, {.threads = 1}};

/// Returns how many of the cases in `folder` pass.
int run_cases(const fs::path& folder, bool (*skips)(const fs::path&) = nullptr,
              const std::vector<Options>& places = kOnCpu) {
  int passed = 0;
  std::map<std::string_view, int> refused;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (skips != nullptr && skips(path.filename())) continue;
    try {
      const testing::AssertionResult result = passes_everywhere(read_case(path), places);
      EXPECT_TRUE(result) << path.filename();
      passed += result ? 1 : 0;
    } catch (const Error& error) {
      const std::string_view message = error.what();
      const auto* limit = std::ranges::find_if(
          kStatedLimits, [&](auto words) { return message.find(words) != std::string::npos; });
      if (error.code() == ErrorCode::kUnsupported && limit != kStatedLimits.end()) {
        ++refused[*limit];
      } else {
        ADD_FAILURE() << path.filename() << ": " << message;
      }
    }
  }
  fmt::print("{} cases pass; refused: {}\n", passed, refused);
  return passed;
}

TEST(NodeCases, OfTheDistribution) { EXPECT_GE(run_cases(kDistribution, is_outdated), 723); }

TEST(NodeCases, OnAGpu) {
  const Options options{.device = "cuda", .precision = Precision::kFp32};
  std::unique_ptr<Backend> keeps_the_context;
  try {
    keeps_the_context = make_backend(options);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDeviceUnavailable) throw;
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
  const char* folder = std::getenv("BESRA_NODE_CASES");  // NOLINT(concurrency-mt-unsafe)
  EXPECT_GT(run_cases(folder != nullptr ? folder : kDistribution, is_outdated, {options}), 0);
}

TEST(NodeCases, OfTheSharedFolder) {
  BESRA_SKIP_WITHOUT_SHARED();
  EXPECT_EQ(run_cases(test::shared_folder() / "data/layer-cases/onnx"), 38);
}

TEST(NodeCases, OfTheCurrentRelease) {
  const char* folder = std::getenv("BESRA_NODE_CASES");  // NOLINT(concurrency-mt-unsafe)
  if (folder == nullptr) GTEST_SKIP() << "run by tests/oracles/node_cases.py";
  EXPECT_GT(run_cases(folder), 0);
}

}  // namespace
}  // namespace besra
