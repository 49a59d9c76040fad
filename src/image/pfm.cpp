// The portable float map, which libnetpbm does not read: "PF" or "Pf", the width, the height, a
// scale whose sign is the byte order, and then rows of floats from the bottom up.
#include <algorithm>
#include <bit>
#include <sstream>

#include "core/error.hpp"
#include "image/codecs.hpp"

namespace besra {

Raster decode_pfm(FileBytes file) {
  std::istringstream header{std::string(text_of(file).substr(0, 256))};
  header.imbue(std::locale::classic());
  std::string kind;
  std::int64_t width = 0;
  std::int64_t height = 0;
  double scale = 0;
  header >> kind >> width >> height >> scale;
  header.ignore(256, '\n');
  require(header.good() && scale != 0, "the header is damaged or cut short");

  Raster raster(width, height, DType::kF32, kind == "PF" ? Colors::kRgb : Colors::kGray);
  const FileBytes floats = file.subspan(header.tellg());
  const std::span bytes(raster.row<std::uint8_t>(0), raster.samples.byte_size());
  require(floats.size() >= bytes.size(), "the file is cut short");
  std::ranges::copy(floats.first(bytes.size()), bytes.begin());
  if ((scale < 0) != (std::endian::native == std::endian::little)) {
    for (std::size_t i = 0; i < bytes.size(); i += 4) std::ranges::reverse(bytes.subspan(i, 4));
  }
  raster.orientation = 4;
  return raster;
}

}  // namespace besra
