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

}  // namespace
}  // namespace besra::cuda
