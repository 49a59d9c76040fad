#include "formats/json.hpp"
#include "formats/kaldi/ark.hpp"
#include "support.hpp"

namespace besra::test {
namespace {

Tensor on_frames(const std::string& model) {
  return run(in_memory(model), {floats({4, 1}, {1, 2, 3, 4})})[0];
}

std::string nnet3(std::string_view nodes) {
  return fmt::format(
      "<Nnet3>\ninput-node name=input dim=1\n{}\n\n<NumComponents> 2\n"
      "<ComponentName> same <NoOpComponent> <Dim> 1 </NoOpComponent>\n"
      "<ComponentName> tdnn <TdnnComponent> <TimeOffsets> [ -1 1 ]\n<LinearParams> [\n 10 1 ]\n"
      "<BiasParams> [ ]\n<RankInOut> 20 80 </TdnnComponent>\n</Nnet3>\n",
      nodes);
}

std::string running_sum(int offset) {
  return nnet3(fmt::format(
      "component-node name=sum component=same input=Sum(input, IfDefined(Offset(sum, {})))\n"
      "output-node name=output input=sum objective=linear",
      offset));
}

TEST(Kaldi, OnlyTheInputRepeatsAtTheEdges) {
  const std::string model = nnet3(
      "component-node name=a component=tdnn input=input\n"
      "output-node name=output input=Append(Offset(a, -1), Scale(2, a))");
  EXPECT_TRUE(all_close(on_frames(model), floats({4, 2}, {11, 24, 12, 26, 13, 48, 24, 68})));
}

TEST(Kaldi, RecurrencesRunEitherWayAtAnyDistance) {
  EXPECT_TRUE(all_close(on_frames(running_sum(-1)), floats({4, 1}, {1, 3, 6, 10})));
  EXPECT_TRUE(all_close(on_frames(running_sum(2)), floats({4, 1}, {4, 6, 3, 4})));
  EXPECT_THAT([] { on_frames(running_sum(0)); }, fails_with("itself at the same frame"));
}

constexpr const char* kNnet1 =
    "<Nnet>\r\n<Splice> 2 1\r\n[ -1 1 ]\r\n<!EndOfComponent>\r\n"
    "<AffineTransform> 1 2\r\n<LearnRateCoef> 1 <MaxNorm> 0\r\n [\r\n 10 1 ]\r\n [ 0.5 "
    "]\r\n</Nnet>\r\n";

TEST(Kaldi, ReadsNnet1) {
  EXPECT_TRUE(all_close(on_frames(kNnet1), floats({4, 1}, {12.5F, 13.5F, 24.5F, 34.5F})));
  EXPECT_THAT([] { on_frames(replaced(kNnet1, "10 1", "10 x")); },
              fails_with("line 8: <AffineTransform>"));
}

TEST(Kaldi, DamagedFilesAreErrors) {
  for (const std::string& model : {running_sum(-1), std::string(kNnet1)}) damage(model, on_frames);
}

TEST(Kaldi, ArchivesKeepEveryBitInBothForms) {
  const TempFolder folder;
  for (const bool binary : {false, true}) {
    const Ark written{{{"a", random_tensor({3, 2}, 1)}, {"b", random_tensor({1, 5}, 2)}}, binary};
    write_ark(folder / "x.ark", written);
    const Ark read = read_ark(folder / "x.ark");
    ASSERT_EQ(read.matrices.size(), 2);
    EXPECT_EQ(read.binary, binary);
    EXPECT_EQ(read.matrices[1].first, "b");
    for (const int i : {0, 1})
      EXPECT_TRUE(all_close(read.matrices[i].second, written.matrices[i].second, 0, 0));
  }
}

TEST(Kaldi, PassesTheLayerCases) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path folder = shared_folder() / "data/layer-cases/kaldi";
  const Json cases = Json::read(folder / "cases.json");
  EXPECT_EQ(cases.keys().size(), 9);
  for (const std::string& name : cases.keys()) {
    const Tensor input = read_ark(folder / name / "input.ark").matrices[0].second;
    const Tensor expected = read_ark(folder / name / "output.ark").matrices[0].second;
    const int64_t step = cases[name]["subsampling"].integer(1, 9);
    for (const char* file : {"model.raw", "model.raw.txt"}) {
      const Tensor all = run(folder / name / file, {input})[0];
      const int64_t columns = all.shape()[1];
      std::vector<float> kept;
      for (int64_t at = 0; at < all.size(); at += step * columns) {
        std::ranges::copy(all.values<float>().subspan(at, columns), std::back_inserter(kept));
      }
      EXPECT_TRUE(all_close(floats({std::ssize(kept) / columns, columns}, kept), expected))
          << name << '/' << file;
    }
  }
}

}  // namespace
}  // namespace besra::test
