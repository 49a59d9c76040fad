// A cfg that is cut or mangled gives the whole file's boxes, or is called damaged.

#include "core/text.hpp"
#include "model_files.hpp"
#include "support/crowd_detector.hpp"

namespace besra::test {
namespace {

using testing::AllOf;

class Damage : public ModelFiles {
 protected:
  std::vector<std::string> detect(std::string_view cfg) const {
    folder_.write("crowd.cfg", cfg);
    return summary(Detector(path_, {.backend = "reference"}).detect(picture_));
  }

  void expect_whole_or_refused(const std::string& cfg) const {
    try {
      EXPECT_EQ(detect(cfg), boxes_) << cfg;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("damaged")) << cfg;
      EXPECT_NE(error.code(), ErrorCode::kInvalidArgument) << cfg;
    }
  }

  static auto is_damage(const std::string& cause) {
    return AllOf(fails_with("cfg is damaged"), fails_with(cause));
  }

  fs::path path_ = write_crowd_detector(
      folder_, "", "jitter=.3\nscale_x_y=1.25\niou_thresh=0.2\nnms_kind=diounms\nbeta_nms=0.95");
  std::string cfg_ = read_text(path_);
  Image picture_ = noise_picture(64, 48);
  std::vector<std::string> boxes_ = detect(cfg_);
};

TEST_F(Damage, ACutAtAnyByte) {
  ASSERT_GT(boxes_.size(), 5);
  for (std::size_t size = 1; size < cfg_.size(); ++size)
    expect_whole_or_refused(cfg_.substr(0, size));
  EXPECT_EQ(detect(trim(cfg_)), boxes_);
  const auto cut_at = [&](const char* part) {
    return [=, this] { detect(cfg_.substr(0, cfg_.rfind(part))); };
  };
  EXPECT_THAT(cut_at("[yolo]"), is_damage("lead to no head: the file is cut short"));
  EXPECT_THAT(cut_at("resh="), is_damage("'iou_th' is not key=value"));
  EXPECT_THAT(cut_at("beta_nms"), is_damage("lacks beta_nms="));
  EXPECT_THAT(cut_at("5"), is_damage("ends within beta_nms=0.9"));
}

TEST_F(Damage, AnyByteChanged) {
  for (std::size_t at = 0; at < cfg_.size(); ++at) {
    for (const char other : {'q', '\x08', '\xE9'})
      expect_whole_or_refused(std::string(cfg_).replace(at, 1, 1, other));
  }
}

TEST_F(Damage, ALostHeadingOrLineEnd) {
  for (std::size_t at = 0; at < cfg_.size(); ++at) {
    if (cfg_[at] == '\n') expect_whole_or_refused(std::string(cfg_).erase(at, 1));
    if (cfg_[at] == '[')
      expect_whole_or_refused(std::string(cfg_).erase(at, cfg_.find('\n', at) - at));
  }
  EXPECT_THAT([&] { run("[conv]\nsize=1\nstride=1\nsize=2\nstride=1", {1, 1, 1}, {0}, {0, 1}); },
              is_damage("several keys twice"));
  EXPECT_THAT([&] { run("[conv]\nfrom=-2", {1, 1, 1}, {0}, {0, 1}); },
              is_damage("from= does not belong in [conv]"));
}

TEST_F(Damage, ALostHeadInTheMiddle) {
  const std::size_t start = cfg_.find("[yolo]");
  EXPECT_THAT([&] { detect(cfg_.erase(start, cfg_.find("[route]", start) - start)); },
              is_damage("the section that followed is lost"));
}

TEST_F(Damage, ALayerThatAloneLeavesAKeyToItsDefaultIsNone) {
  std::string layers;
  for (int i = 0; i < 5; ++i) layers += "[conv]\nactivation=linear\n";
  EXPECT_THAT(run(layers + "[conv]", {1, 1, 1}, {0}, Floats(12)), is_near({0.5F}));
}

TEST_F(Damage, ALostOnlyHeadLeavesABackbone) {
  const fs::path cut = write(net(8, 8) + "[conv]\nfilters=255\nactivation=linear\n", Floats(1020));
  EXPECT_THAT([&] { Detector{cut}; }, is_damage("has no [yolo]"));
  EXPECT_THAT([&] { Detector(ModelSource::from_memory(build_engine(cut))); },
              is_damage("has no [yolo]"));
  EXPECT_EQ(Session(cut).outputs().size(), 1);
}

TEST_F(Damage, DeadBranchesAndRemarksAreNone) {
  const std::string head = "[conv]\nfilters=6 // 5+1\nsize=1.0\n[yolo]\nanchors=1,1\nclasses=1\n";
  const std::string embedding = "[conv]\nfilters=2\n[route]\nlayers=0\n";
  const std::string classifier = "[route]\nlayers=0\n[conv]\nfilters=2\n[avgpool]\n[softmax]\n";
  const fs::path model =
      write(net(2, 2, 1) + "[empty]\n" + embedding + head + classifier, Floats(4 + 12 + 4));
  EXPECT_EQ(Detector(model).detect(Image(2, 2), {.score = 0.1F, .nms = NmsMode::kNone}).size(), 4);
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

}  // namespace
}  // namespace besra::test
