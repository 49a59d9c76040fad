// Engines and exports leave the machine: what they tell of it, and which releases may read them.
#include "besra/engine.hpp"
#include "export/export.hpp"
#include "formats/engine/engine.hpp"
#include "formats/engine/local_paths.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string text_of(const std::vector<std::byte>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

TEST(LocalPaths, ReachNoEngineAndNoExport) {
  const test::TempFolder folder;
  const fs::path cfg = test::write_cell_detector(folder, "secret client/cells");
  const fs::path deepstream =
      folder.write("secret client/ds.txt",
                   "[property]\ncustom-network-config=cells.cfg\nmodel-file=cells.weights\n"
                   "labelfile-path=cells.names\n");
  // It has no head, so its engine keeps the files of labels to choose from.
  folder.write("secret client/bare.names", "a\nb\n");
  folder.write("secret client/bare.weights",
               std::string("\0\0\0\0\2\0\0\0\5", 9) + std::string(11, '\0'));
  const fs::path bare =
      folder.write("secret client/bare.cfg",
                   "[net]\nwidth=8\nheight=8\nchannels=3\n[maxpool]\nsize=2\nstride=2\n");
  for (const fs::path& model : {cfg, deepstream, bare}) {
    for (const Options& options :
         {Options{}, Options{.labels = folder / "secret client/cells.names"}}) {
      EXPECT_THAT(text_of(build_engine(model, options)), Not(HasSubstr("secret")));
      const fs::path onnx = folder.write("m.onnx", export_onnx(open_model(model, options), {}));
      EXPECT_THAT(std::string(map_file(onnx).text()), Not(HasSubstr("secret")));
      for (const LabelFile& file : open_model(onnx, {}).model.label_files)
        EXPECT_THAT(file.path, Not(HasSubstr("secret")));
    }
  }
  EXPECT_THAT(text_of(build_engine(deepstream)), HasSubstr("DeepStream's default clustering"));
}

TEST(LocalPaths, StayBehindWithAllButTheWellKnownMetadata) {
  using Entries = std::map<std::string, std::string>;
  Entries kept{{"names", "{0: '/m/01g317', 1: 'and/or'}"},
               {"kpt_shape", "[17, 3]"},
               {"license", "AGPL-3.0 (https://example.com/license.html)"},
               {"args", "{'dynamic': False, 'nms': True}"}};
  Model model{.metadata = {{"description", "trained on datasets/secret/val"},
                           {"/home/secret/a", "1"},
                           {"args",
                            "{'nms': True, 'data': 'runs/secret', 'int8': 'secret/a', "
                            "'dynamic': False}"}}};
  model.metadata.insert(kept.begin(), kept.end());
  forget_local_paths(model);
  EXPECT_EQ(model.metadata, kept);

  for (const char* unreadable : {"{'data': 'runs/secret", "runs/secret"}) {
    model.metadata = {{"args", unreadable}};
    forget_local_paths(model);
    EXPECT_EQ(model.metadata, (Entries{{"args", "{}"}}));
  }
}

TEST(EngineVersion, IsTwoOnlyWhereAReaderOfOneWouldGiveOtherResults) {
  constexpr std::size_t kVersionAt = 8;
  const test::TempFolder folder;
  const std::vector<std::byte> plain = build_engine(test::write_cell_detector(folder));
  EXPECT_EQ(plain[kVersionAt], std::byte{2});  // It stores its decoding.
  const auto version_with = [&](const std::function<void(Head&)>& change) {
    Engine engine = read_engine(copy_of(plain));
    engine.model.readings.clear();
    change(engine.model.head);
    return encode_engine(engine)[kVersionAt];
  };
  EXPECT_EQ(version_with([](Head&) {}), std::byte{1});
  EXPECT_EQ(version_with([](Head& head) { head.defaults.matrix = MatrixNms{}; }), std::byte{2});
  EXPECT_EQ(version_with([](Head& head) { head.named_nms.counts_last_pixel = true; }),
            std::byte{2});
  EXPECT_EQ(version_with([](Head& head) { head.score_calibration = ScoreCalibration{}; }),
            std::byte{2});
}

}  // namespace
}  // namespace besra
