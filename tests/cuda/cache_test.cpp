#include "backends/cuda/driver/cache.hpp"

#include <gmock/gmock.h>

#include <thread>

#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/driver/kernels.hpp"
#include "support/files.hpp"
#include "support/gpu.hpp"
#include "support/scoped_variable.hpp"

namespace besra::cuda {
namespace {

using testing::HasSubstr;

class DiskCache : public testing::Test {
 protected:
  fs::path entry(int number, const char* kind = "kernels") const {
    return folder_ / "cuda" / kind / fingerprint(std::to_string(number));
  }
  static void age(const fs::path& path, int hours) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours));
  }
  std::uintmax_t stored_bytes() const {
    std::uintmax_t bytes = 0;
    for (const auto& item : fs::recursive_directory_iterator(folder_.path())) {
      if (item.is_regular_file()) bytes += item.file_size();
    }
    return bytes;
  }

  besra::test::TempFolder folder_;
  besra::test::ScopedVariable place_{"BESRA_CACHE_DIR", folder_.path()};
  besra::test::ScopedVariable limit_{"BESRA_CUDA_CACHE_MIB", "1"};
  std::string code_ = std::string(30'000, 'x');
};

TEST_F(DiskCache, StaysUnderItsLimitAndKeepsWhatIsUsed) {
  const fs::path stale = entry(0, "tactics/old");
  write_cached(stale, "1 2 3");
  age(stale, 1000);
  const fs::path foreign = folder_.write("cuda/kernels/notes.txt", "not an entry");
  age(foreign, 1000);
  for (int number = 0; number < 100; ++number) {
    write_cached(entry(number), code_);
    age(entry(number), 500 - number);
    EXPECT_EQ(read_cached(entry(0)), code_);
    EXPECT_LE(stored_bytes(), 1 << 20);
  }
  EXPECT_FALSE(read_cached(entry(1)));
  for (int number = 75; number < 100; ++number) EXPECT_EQ(read_cached(entry(number)), code_);
  EXPECT_FALSE(fs::exists(stale.parent_path()));
  EXPECT_TRUE(fs::exists(foreign));
}

TEST_F(DiskCache, FromAReleaseWithoutALimitIsTrimmedByTheFirstWriteAndNotByReads) {
  for (int number = 0; number < 100; ++number) {
    folder_.write(entry(number), fingerprint(code_) + code_);
    age(entry(number), 1);
  }
  EXPECT_EQ(read_cached(entry(7)), code_);
  EXPECT_GT(stored_bytes(), 3'000'000);
  write_cached(entry(100), code_);
  EXPECT_LE(stored_bytes(), 1 << 20);
  EXPECT_EQ(read_cached(entry(7)), code_);
}

TEST_F(DiskCache, GivesWholeEntriesOrNoneWhileOthersTrimIt) {
  std::vector<std::jthread> writers;
  for (int first = 0; first < 400; first += 100) {
    writers.emplace_back([this, first] {
      for (int number = first; number < first + 60; ++number) {
        write_cached(entry(number), code_);
        EXPECT_EQ(read_cached(entry((number + 100) % 400)).value_or(code_), code_);
      }
    });
  }
  writers.clear();
  EXPECT_LE(stored_bytes(), 3 << 19);
}

TEST_F(DiskCache, RefusesALimitThatIsNoSize) {
  for (const char* text : {"0", "-5", "1GB", "1e99"}) {
    const besra::test::ScopedVariable limit("BESRA_CUDA_CACHE_MIB", text);
    EXPECT_THAT([&] { write_cached(entry(0), code_); },
                testing::ThrowsMessage<Error>(HasSubstr("BESRA_CUDA_CACHE_MIB must be")));
  }
}

TEST(KernelKeys, CoverWhatAKernelIncludesAndNothingElse) {
  std::vector<std::string> paths;
  for (const EmbeddedFile* file :
       included_files("#include \"backends/cuda/conv/kernels/depthwise.cu\"\n")) {
    paths.emplace_back(file->path);
  }
  EXPECT_THAT(paths, testing::IsSupersetOf({"backends/cuda/conv/kernels/depthwise.cu",
                                            "backends/cuda/kernels/ptx.cuh"}));
  EXPECT_THAT(paths, testing::Not(testing::Contains(HasSubstr("nms"))));
  // An #include of another form would be left out of the keys.
  for (const EmbeddedFile& file : embedded_files()) {
    if (std::string_view(file.path).ends_with(".hpp")) continue;  // Some are for the host alone.
    const std::string_view text = file.text;
    for (auto at = text.find("#include \""); at != std::string_view::npos;
         at = text.find("#include \"", at + 1)) {
      const std::string_view line = text.substr(at, text.find('\n', at) - at);
      EXPECT_FALSE(included_files(line).empty()) << file.path << ": " << line;
    }
  }
}

using LoadedKernels = besra::test::GpuTest;

TEST_F(LoadedKernels, AreBoundedButForThoseOfAGraph) {
  const DeviceMemory memory(sizeof(int));
  const auto storing = [&](int value) {
    return Launch{
        .kernel = {"store",
                   fmt::format("extern \"C\" __global__ void store(int* x) {{ *x = {}; }}", value)},
        .arguments = Arguments::of(memory.address())};
  };
  const Stream stream;
  const auto stored = [&] {
    int value = 0;
    stream.download(std::as_writable_bytes(std::span(&value, 1)), memory.address());
    stream.synchronize();
    return value;
  };
  Kernels kernels(2);
  const LaunchGraph graph(kernels, std::vector{storing(100)});
  for (const int value : {1, 2, 3, 4, 5, 1}) {
    kernels.launch(storing(value), stream);
    EXPECT_EQ(stored(), value);
    EXPECT_LE(kernels.loaded_count(), 4);
  }
  graph.run(stream);
  EXPECT_EQ(stored(), 100);
}

}  // namespace
}  // namespace besra::cuda
