#include <fmt/format.h>
#include <gmock/gmock.h>

#include "besra/besra.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"

namespace besra::cuda {
namespace {

/// The reader is gone before its frames are looked at.
std::vector<VideoFrame> frames_of(const fs::path& path, const std::string& decoder) {
  VideoReader reader({path.string()}, {.decoder = decoder});
  std::vector<VideoFrame> frames;
  while (!reader.ended()) std::ranges::move(reader.read(8), std::back_inserter(frames));
  return frames;
}

using Nvdec = test::GpuTest;

// H.264 defines every pixel, so the two decoders must give a detector the same input.
TEST_F(Nvdec, LeavesOnTheGpuTheFramesThatSoftwareDecodes) {
  BESRA_SKIP_WITHOUT_SHARED();
  const fs::path data = test::shared_folder() / "data";
  const fs::path clip = data / "video/person-walks-in.mp4";
  std::vector<VideoFrame> on_host;
  try {
    on_host = frames_of(clip, "cpu");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDeviceUnavailable) throw;
    GTEST_SKIP() << "needs FFmpeg: " << error.what();
  }
  const std::vector<VideoFrame> on_device = frames_of(clip, "cuda");
  ASSERT_EQ(on_host.size(), 50);
  ASSERT_EQ(on_device.size(), 50);

  const Detector detector(data / "models/yolov5n-fp16/yolov5n.onnx", {.device = "cuda"});
  std::size_t objects = 0;
  for (std::size_t i = 0; i < on_host.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_TRUE(on_device[i].image.on_device);
    EXPECT_EQ(on_device[i].time, on_host[i].time);
    const Detections expected = detector.detect(on_host[i].image);
    const Detections found = detector.detect(on_device[i].image);
    ASSERT_EQ(found.size(), expected.size());
    for (std::size_t j = 0; j < found.size(); ++j, ++objects) {
      EXPECT_EQ(found[j].score, expected[j].score);
      EXPECT_EQ(found[j].box.x1, expected[j].box.x1);
    }
  }
  EXPECT_GT(objects, 25);
}

class NvdecClips : public test::GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    if (!make("plain.mp4", "")) GTEST_SKIP() << "needs the ffmpeg program, with x264";
    set_log_callback([this](LogLevel level, std::string_view message) {
      if (level == LogLevel::kWarning) warnings_.emplace_back(message);
    });
  }

  void TearDown() override { set_log_callback({}); }

  /// Ten frames of H.264.
  bool make(const std::string& name, const std::string& flags) const {
    const std::string command = fmt::format(
        "ffmpeg -nostdin -v error -y -f lavfi -i testsrc2=s=320x240:d=0.4 -c:v libx264 {} '{}'",
        flags, (folder_ / name).string());
    return std::system(command.c_str()) == 0;
  }

  /// Expects the frames that the CPU gives, on the host, in a picture of this size.
  void expect_as_on_cpu(const std::string& flags, int width, int height) const {
    SCOPED_TRACE(flags);
    ASSERT_TRUE(make("a.mp4", flags));
    const std::vector<VideoFrame> expected = frames_of(folder_ / "a.mp4", "cpu");
    const std::vector<VideoFrame> found = frames_of(folder_ / "a.mp4", "cuda");
    ASSERT_EQ(expected.size(), 10);
    ASSERT_EQ(found.size(), 10);
    for (std::size_t i = 0; i < found.size(); ++i) {
      ASSERT_FALSE(found[i].image.on_device);
      const Image ours(found[i].image), theirs(expected[i].image);
      ASSERT_EQ(std::pair(ours.width(), ours.height()), std::pair(width, height));
      EXPECT_EQ(found[i].time, expected[i].time);
      EXPECT_TRUE(std::ranges::equal(ours.pixels(), theirs.pixels()));
    }
  }

  test::TempFolder folder_;
  std::vector<std::string> warnings_;
};

TEST_F(NvdecClips, ShowsFramesAsTheCpuDoes) {
  expect_as_on_cpu("-vf setsar=2", 640, 240);
  expect_as_on_cpu("-vf setfield=tff -flags +ildct+ilme", 320, 240);
  expect_as_on_cpu("-colorspace bt2020nc -color_primaries bt2020 -color_trc arib-std-b67", 320,
                   240);
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

TEST_F(NvdecClips, TakesUntaggedHdForBt709) {
  ASSERT_TRUE(make("a.mp4", "-vf scale=1280:720,setsar=1"));
  const std::vector<VideoFrame> frames = frames_of(folder_ / "a.mp4", "cuda");
  ASSERT_EQ(frames.size(), 10);
  EXPECT_TRUE(frames[0].image.on_device);
  EXPECT_EQ(frames[0].image.color_space, ColorSpace::kBt709Narrow);
}

TEST_F(NvdecClips, HandsAStreamThatIsTooSmallToTheCpuAndSaysSo) {
  expect_as_on_cpu("-s 16x12", 16, 12);
  EXPECT_THAT(warnings_, testing::ElementsAre(testing::HasSubstr("NVDEC cannot decode it")));
}

TEST_F(NvdecClips, EndsACutFileInAnError) {
  ASSERT_TRUE(make("a.ts", ""));
  fs::resize_file(folder_ / "a.ts", fs::file_size(folder_ / "a.ts") * 2 / 3 | 1);
  EXPECT_THROW(frames_of(folder_ / "a.ts", "cuda"), Error);
}

}  // namespace
}  // namespace besra::cuda
