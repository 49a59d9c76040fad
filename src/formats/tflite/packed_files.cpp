#include "formats/tflite/packed_files.hpp"

#include <unzip.h>

#include <cstdio>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra::tflite {
namespace {

/// Lets minizip read memory, through a stream that it closes itself.
unzFile open_archive(std::string_view file) {
  zlib_filefunc64_def functions{};
  fill_fopen64_filefunc(&functions);
  functions.zopen64_file = [](void*, const void* source, int) -> void* {
    const auto& bytes = *static_cast<const std::string_view*>(source);
    return fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb");
  };
  return unzOpen2_64(&file, &functions);
}

}  // namespace

std::vector<PackedFile> packed_files(std::string_view file) {
  const std::unique_ptr<void, int (*)(unzFile)> archive(open_archive(file), unzClose);
  std::vector<PackedFile> files;
  std::uint64_t room = limits::kTextFileBytes;
  unzFile zip = archive.get();
  unz_global_info64 whole{};
  if (zip == nullptr || unzGetGlobalInfo64(zip, &whole) != UNZ_OK) return files;
  const auto check = [](bool read) { require(read, "the files packed in it are damaged"); };
  while (files.size() < whole.number_entry) {
    check((files.empty() ? unzGoToFirstFile(zip) : unzGoToNextFile(zip)) == UNZ_OK);
    unz_file_info64 info{};
    std::array<char, 256> name{};
    check(unzGetCurrentFileInfo64(zip, &info, name.data(), name.size() - 1, nullptr, 0, nullptr,
                                  0) == UNZ_OK);
    require(info.uncompressed_size <= room, ErrorCode::kLimitExceeded,
            "the files packed in it are past the limit of {} bytes", limits::kTextFileBytes);
    room -= info.uncompressed_size;
    std::string content(info.uncompressed_size, '\0');
    check(unzOpenCurrentFile(zip) == UNZ_OK &&
          unzReadCurrentFile(zip, content.data(), static_cast<unsigned>(content.size())) ==
              std::ssize(content) &&
          unzCloseCurrentFile(zip) == UNZ_OK);
    files.push_back({name.data(), std::move(content)});
  }
  return files;
}

}  // namespace besra::tflite
