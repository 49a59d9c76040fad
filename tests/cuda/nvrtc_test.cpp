#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/auxv.h>

#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/pipeline/parameter_block.hpp"
#include "core/file.hpp"

namespace besra::cuda {
namespace {

TEST(Nvrtc, Compiles) {
  EXPECT_THAT(compile_kernel(deliver_kernel(), 90).code, testing::StartsWith("\177ELF"));
}

// As in a bundle or a wheel, where nothing but a RUNPATH leads to NVIDIA's libraries.
TEST(Nvrtc, FindsItsBuiltinsWithoutTheSystemsHelp) {
  Dl_info loader{};
  ASSERT_NE(::dladdr(as_pointer<void>(::getauxval(AT_BASE)), &loader), 0);
  const auto run = [&](std::string_view flag) {
    return std::system(fmt::format("env -u LD_LIBRARY_PATH '{}' --inhibit-cache '{}' {} >/dev/null",
                                   loader.dli_fname, fs::canonical("/proc/self/exe").string(), flag)
                           .c_str());
  };
  if (run("--gtest_list_tests") != 0) GTEST_SKIP() << "needs a RUNPATH that leads to libnvrtc";
  EXPECT_EQ(run("--gtest_filter=Nvrtc.Compiles"), 0);
}

}  // namespace
}  // namespace besra::cuda
