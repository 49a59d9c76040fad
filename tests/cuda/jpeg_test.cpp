#include "backends/cuda/pipeline/jpeg.hpp"

#include "besra/detector.hpp"
#include "image/folder.hpp"
#include "support/cell_detector.hpp"
#include "support/damaged_jpeg.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"

namespace besra::cuda {
namespace {

double mean_difference(const ImageView& on_device, const Image& image, const Stream& stream) {
  const std::ptrdiff_t pitch = on_device.planes[0].pitch;
  std::vector<std::uint8_t> rows(pitch * on_device.height);
  stream.download(std::as_writable_bytes(std::span(rows)),
                  reinterpret_cast<Address>(on_device.planes[0].data));
  stream.synchronize();
  const std::span<const std::uint8_t> pixels = image.pixels();
  const int row = 3 * image.width();
  int64_t sum = 0;
  for (int i = 0; i < std::ssize(pixels); ++i)
    sum += std::abs(pixels[i] - rows[i / row * pitch + i % row]);
  return static_cast<double>(sum) / static_cast<double>(pixels.size());
}

using JpegEngines = test::GpuTest;

TEST_F(JpegEngines, DecodeAsTheCpuDoesAndLeaveItTheOddFiles) {
  BESRA_SKIP_WITHOUT_SHARED();
  const auto decoder = JpegDecoder::open();
  if (!decoder) GTEST_SKIP() << "needs nvJPEG, and a GPU with JPEG engines";
  const fs::path data = test::shared_folder() / "data";
  std::vector<fs::path> paths = list_images(data / "coco/val2017");
  const std::size_t plain = paths.size();
  paths.insert(paths.end(), {data / "photos/portrait-exif6.jpg", data / "photos/qr.png"});
  std::vector<Bytes> files;
  std::vector<std::span<const std::byte>> contents;
  contents.reserve(paths.size());
  for (const fs::path& path : paths) contents.push_back(files.emplace_back(map_file(path)).span);

  const Stream stream;
  const std::vector<ImageView> views = decoder->decode(contents, stream);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const Image image = decode_image(contents[i]);
    ASSERT_EQ(views[i].width, i < plain ? image.width() : 0) << paths[i];
    if (i >= plain) continue;
    EXPECT_LT(mean_difference(views[i], image, stream), 1) << paths[i];
  }
}

TEST_F(JpegEngines, GiveTheCpusErrorForADamagedScan) {
  const auto decoder = JpegDecoder::open();
  if (!decoder) GTEST_SKIP() << "needs nvJPEG, and a GPU with JPEG engines";
  const test::TempFolder folder;
  const fs::path model = test::write_cell_detector(folder);
  const Detector cpu(model, {.threads = 1});
  const Detector gpu(model, {.device = "cuda"});
  const std::vector<std::uint8_t> sound = test::noisy_jpeg();
  const Stream stream;
  int errors = 0;
  for (const std::vector<std::uint8_t>& damaged : test::with_damaged_scans(sound)) {
    const std::array files{std::as_bytes(std::span(sound)), std::as_bytes(std::span(damaged))};
    const auto error_of = [&](const Detector& detector) -> std::string {
      try {
        detector.detect_encoded(files);
      } catch (const Error& error) {
        return fmt::format("{}: {}", static_cast<int>(error.code()), error.what());
      }
      return {};
    };
    const std::string expected = error_of(cpu);
    EXPECT_EQ(error_of(gpu), expected);
    errors += expected.empty() ? 0 : 1;
  }
  EXPECT_GT(errors, 20);
  const std::array whole{std::as_bytes(std::span(sound))};
  EXPECT_GT(decoder->decode(whole, stream).at(0).width, 0);
  stream.synchronize();
}

}  // namespace
}  // namespace besra::cuda
