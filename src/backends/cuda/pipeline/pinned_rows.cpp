#include "backends/cuda/pipeline/pinned_rows.hpp"

#include <limits>

#include "core/tensor.hpp"
#include "image/pixel_format.hpp"

namespace besra::cuda {
namespace {

/// Zero for memory that the driver does not know.
template <class T>
T pointer_attribute(CUpointer_attribute which, const void* pointer) {
  T value{};
  const CUresult result =
      driver().cuPointerGetAttribute(&value, which, reinterpret_cast<CUdeviceptr>(pointer));
  if (result == CUDA_ERROR_INVALID_VALUE) return {};
  check(result, "cuPointerGetAttribute");
  return value;
}

/// Where kernels find `first`, or 0 unless all up to `last` is page-locked with it.
Address pinned_address(const std::uint8_t* first, const std::uint8_t* last) {
  const auto type = pointer_attribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, first);
  if (type == 0 || pointer_attribute<unsigned>(CU_POINTER_ATTRIBUTE_IS_MANAGED, first) != 0)
    return 0;
  require(type == CU_MEMORYTYPE_HOST, ErrorCode::kInvalidArgument,
          "an image is in a GPU's memory, but is not marked on_device");
  const auto start_of = [](const std::uint8_t* pointer) {
    return pointer_attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, pointer);
  };
  const CUdeviceptr start = start_of(first);
  if (start == 0 || start != start_of(last)) return 0;
  return pointer_attribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, first);
}

/// Bytes from one row of a sequence to the next.
std::ptrdiff_t sequence_pitch(const PlaneRows& from, int sequences) {
  return sequences < from.count ? from.row(sequences) - from.row(0) : from.row_bytes;
}

}  // namespace

std::optional<ImageView> as_pinned(const ImageView& image) {
  ImageView mapped = image;
  for (int plane = 0; plane < plane_count(image.format); ++plane) {
    const PlaneExtent extent = plane_extent(image, plane);
    const std::uint8_t* top = plane_row(image, plane, 0);
    const std::uint8_t* bottom = plane_row(image, plane, extent.rows - 1);
    const std::uint8_t* first = std::min(top, bottom);
    const Address address = pinned_address(first, std::max(top, bottom) + extent.row_bytes - 1);
    if (address == 0) return std::nullopt;
    mapped.planes[plane].data = as_pointer<std::uint8_t>(address + (top - first));
  }
  return mapped;
}

int count_sequences(const PlaneRows& from) {
  // Each is a transfer, which costs as much as 200 kB more would.
  constexpr int kMostSequences = 8;
  for (int sequences = 1; sequences <= std::min(kMostSequences, from.count); ++sequences) {
    const std::ptrdiff_t pitch = sequence_pitch(from, sequences);
    bool is_even = pitch > 0 && pitch <= std::numeric_limits<int>::max();
    for (int i = sequences; is_even && from.rows != nullptr && i < from.count; ++i) {
      is_even = from.row(i) - from.row(i - sequences) == pitch;
    }
    if (is_even) return sequences;
  }
  return 0;
}

void upload_rows(const PlaneRows& from, Address to, const Stream& stream) {
  const int sequences = count_sequences(from);
  const std::size_t row_bytes = from.row_bytes;
  const std::size_t pitch = sequence_pitch(from, sequences);
  if (sequences == 1 && pitch == row_bytes) {
    return stream.upload(to, std::as_bytes(std::span(from.row(0), from.count * row_bytes)));
  }
  for (int first = 0; first < sequences; ++first) {
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = from.row(first);
    copy.srcPitch = pitch;
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.dstDevice = to + first * row_bytes;
    copy.dstPitch = sequences * row_bytes;
    copy.WidthInBytes = row_bytes;
    copy.Height = ceil_div(from.count - first, sequences);
    BESRA_CU(cuMemcpy2DAsync, &copy, stream.handle());
  }
}

}  // namespace besra::cuda
