#include <sys/mman.h>
#include <unistd.h>

#include <random>

#include "besra/besra.hpp"
#include "support/cell_detector.hpp"
#include "support/tensors.hpp"

namespace besra {
namespace {

using test::all_close;
using test::fails_with;
using testing::ElementsAre;

/// Two image inputs, one planar and one not, which it gives back.
ModelSource echo() {
  ModelBuilder builder;
  builder.add_input({"a", DType::kF32, {-1, 3, 6, 8}});
  builder.add_input({"b", DType::kF32, {-1, 2, 2, 1}});
  builder.add_node("Transpose", {"a"}, {"a_out"}, {{"perm", std::vector<int64_t>{0, 2, 3, 1}}});
  builder.add_node("Mul", {"b", "one"}, {"b_out"});
  builder.add_weight("one", make_scalar(1.0F));
  builder.add_output({"a_out"});
  builder.add_output({"b_out"});
  return builder.build();
}

std::vector<Tensor> run(const Session& session, std::vector<Frame> a, std::vector<Frame> b) {
  std::vector<Tensor> outputs;
  session.run(std::vector<Input>{std::move(a), std::move(b)}, outputs);
  return outputs;
}

Image part_of(const Image& image, Rect crop) {
  const std::uint8_t* first = &image.pixels()[3 * (crop.top * image.width() + crop.left)];
  return Image({PixelFormat::kRgb, crop.width, crop.height, {{{first, 3 * image.width()}}}});
}

TEST(Frames, ACropAtAnyOriginEqualsTheCropOfTheConvertedImage) {
  std::mt19937 random(1);
  std::vector<std::uint8_t> bytes(3 * 96 * 17);
  for (std::uint8_t& byte : bytes) byte = random();
  const Session session(echo());
  for (int format = 0; format <= static_cast<int>(PixelFormat::kAyuv); ++format) {
    const ImageView image{static_cast<PixelFormat>(format), 21, 17, {{{bytes.data(), 96}}}};
    for (const Rect crop : {Rect{3, 5, 18, 12}, Rect{2, 1, 8, 6}, Rect{20, 16, 1, 1}}) {
      const Image part = part_of(Image(image), crop);
      EXPECT_TRUE(all_close(run(session, {{image, crop}}, {{image}})[0],
                            run(session, {{part}}, {{image}})[0], 0, 0))
          << "format " << format << " at " << crop.left;
    }
  }
}

TEST(Frames, EachInputAndEachItemGoesItsOwnWay) {
  Image image(2, 1);
  std::ranges::copy(std::array{10, 20, 30, 200, 200, 200}, image.pixels().begin());
  const PreprocessOptions raw{.resize = ResizeMode::kStretch, .std = {{1, 1, 1}}};
  const PreprocessOptions swapped{
      .pad_value = 7, .color = ColorOrder::kBgr, .mean = {{2, 2, 2}}, .std = {{2, 2, 2}}};
  const Rect left{0, 0, 1, 1};
  const auto engine = ModelSource::from_memory(
      build_engine(echo(), {}, {.inputs = {{"b", {Rect{1, 0, 1, 1}, raw}}}}));
  const std::vector<Tensor> outputs =
      run(Session(engine), {{image, left, raw}, {image, left, swapped}}, {{image}, {image, left}});

  const std::span<float> a = outputs[0].values<float>();
  EXPECT_THAT(a.first(3), ElementsAre(10, 20, 30));
  EXPECT_THAT(a.subspan(6 * 8 * 3, 6), ElementsAre(2.5, 2.5, 2.5, 14, 9, 4));
  EXPECT_THAT(outputs[1].values<float>(), ElementsAre(200, 200, 200, 200, 18, 18, 18, 18));
}

class CellFrames : public testing::Test {
 protected:
  CellFrames() { test::paint_cell(picture_, 2, 1, 0); }

  test::TempFolder folder_;
  Detector detector_{test::write_cell_detector(folder_)};
  Image picture_{300, 200};
};

TEST_F(CellFrames, ACropsDetectionsAreInPixelsOfTheWholeImage) {
  const Detections found = detector_.detect(Frame{picture_, Rect{150, 100, 150, 100}});
  EXPECT_EQ(found.width, 300);
  ASSERT_EQ(found.size(), 4);  // The red square spans four of the crop's cells.
  for (const Detection& d : found) {
    EXPECT_GE(d.box.x1, 199.9);
    EXPECT_GE(d.box.y1, 99.9);
  }
  EXPECT_THAT([&] { detector_.detect(Frame{picture_, Rect{200, 0, 101, 9}}); },
              fails_with("not within the 300x200"));
  const Detections coarse = detector_.detect(Frame{picture_, {}, {.size = Size{32, 32}}});
  ASSERT_EQ(coarse.size(), 1);
  EXPECT_NEAR(coarse[0].box.x2 - coarse[0].box.x1, 300, 0.01);
}

TEST_F(CellFrames, StatisticsLeaveOutTheWarmUp) {
  detector_.detect(picture_);
  EXPECT_EQ(detector_.statistics().calls, 0);
  for (int i = 0; i < 5; ++i) detector_.detect(picture_);
  const Statistics times = detector_.statistics();
  EXPECT_EQ(times.calls, 5);
  EXPECT_GT(times.network.median, 0);
  EXPECT_GE(times.total.mean, times.preprocess.mean + times.network.mean + times.postprocess.mean);
  EXPECT_GE(times.total.p99, times.total.median);

  detector_.reset_statistics();
  detector_.release_buffers();
  EXPECT_EQ(detector_.detect(picture_).size(), 1);
  EXPECT_EQ(detector_.statistics().calls, 0);
}

TEST(MappedTensor, SharesItsElementsWithTheDescriptor) {
  const int descriptor = ::memfd_create("tensor", 0);
  ASSERT_EQ(::ftruncate(descriptor, 24), 0);
  const Tensor tensor = Tensor::map(DType::kI32, {2, 2}, descriptor, 8);
  tensor.values<std::int32_t>()[3] = 42;
  std::int32_t stored = 0;
  EXPECT_EQ(::pread(descriptor, &stored, 4, 20), 4);
  EXPECT_EQ(stored, 42);
  EXPECT_THAT([&] { Tensor::map(DType::kI32, {5}, descriptor, 8); }, fails_with("has 24 bytes"));
  ::close(descriptor);
  EXPECT_EQ(tensor.values<std::int32_t>()[3], 42);
}

}  // namespace
}  // namespace besra
