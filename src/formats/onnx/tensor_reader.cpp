#include "formats/onnx/tensor_reader.hpp"

#include <bit>
#include <charconv>
#include <cstring>
#include <optional>

#include "core/limits.hpp"
#include "core/pages.hpp"
#include "core/text.hpp"
#include "network/element_types.hpp"
#include "onnx.pb.h"

namespace besra::onnx_format {
namespace {

/// In the Hugging Face cache, a model's files are links from its snapshots folder to its own
/// blobs, or on to CACHE/blobs/XX, which all models share.
bool is_hub_blob(const fs::path& file, const fs::path& folder) {
  const fs::path store = file.parent_path();
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.parent_path().filename() != "snapshots") continue;
    const fs::path model = above.parent_path().parent_path();
    if (store == model / "blobs" || (model.filename().native().starts_with("models--") &&
                                     store.parent_path() == model.parent_path() / "blobs")) {
      return true;
    }
  }
  return false;
}

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

using onnx::TensorProto;

Shape checked_shape(const google::protobuf::RepeatedField<int64_t>& dims) {
  require(dims.size() <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "{} axes are past the limit of {}", dims.size(), limits::kTensorRank);
  return {dims.begin(), dims.end()};
}

/// The numbers of a typed field, taken out of the message.
template <class T>
Tensor take(const Shape& shape, google::protobuf::RepeatedField<T>* field) {
  require(field->size() == element_count(shape), "has {} values for the shape {}", field->size(),
          shape);
  const auto owner = std::make_shared<google::protobuf::RepeatedField<T>>();
  owner->Swap(field);
  return Tensor::borrow(dtype_of<T>(), shape, owner->mutable_data(), owner);
}

Tensor from_typed_field(const TensorType& type, TensorProto& proto) {
  switch (type.dtype) {
    case DType::kF32:
      return take(type.shape, proto.mutable_float_data());
    case DType::kF64:
      return take(type.shape, proto.mutable_double_data());
    case DType::kI64:
      return take(type.shape, proto.mutable_int64_data());
    case DType::kU32:
    case DType::kU64:
      return take(type.shape, proto.mutable_uint64_data()).to(type.dtype);
    case DType::kF16:
    case DType::kBf16: {
      const auto bits =
          std::make_shared<Tensor>(take(type.shape, proto.mutable_int32_data()).to(DType::kU16));
      return Tensor::borrow(type.dtype, type.shape, bits->data(), bits);
    }
    default:
      return take(type.shape, proto.mutable_int32_data()).to(type.dtype);
  }
}

std::size_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  require(error == std::errc() && end == text.data() + text.size(),
          "the {} of its external data is '{}', not a number of bytes", entry.key(),
          printable(text));
  return size;
}

}  // namespace

TensorReader::TensorReader(Bytes file, fs::path folder, OpenFile open)
    : file_(std::move(file)),
      folder_(std::move(folder)),
      open_(std::move(open)),
      bytes_left_(limits::kDerivedBytes + static_cast<int64_t>(file_.size())) {}

NamedTensor TensorReader::read(Encoded tensor) {
  NamedTensor& result = already_read_[tensor.data()];
  if (result.tensor) return result;
  TensorProto proto;
  Fields fields = parse(tensor, proto, {TensorProto::kRawDataFieldNumber});
  const std::vector<Encoded>& raw = fields[TensorProto::kRawDataFieldNumber];
  result.name = proto.name();
  try {
    require(!proto.has_segment(), ErrorCode::kUnsupported, "segments are not supported");
    const TensorType type{dtype_from_onnx(proto.data_type()), checked_shape(proto.dims())};
    if (proto.data_location() == TensorProto::EXTERNAL) {
      result.tensor = from_external(type, proto);
    } else if (!raw.empty() && !raw.back().empty()) {
      // Copied, as most must be for their alignment: the rest would keep the whole file in memory.
      result.tensor = from_bytes(type, {file_.span}, raw.back());
    } else {
      result.tensor = from_typed_field(type, proto);
    }
  } catch (const std::exception&) {
    rethrow_at(fmt::format("tensor '{}'", printable(result.name)));
  }
  return result;
}

NamedTensor TensorReader::read_sparse(Encoded sparse_tensor) {
  using Sparse = onnx::SparseTensorProto;
  Sparse proto;
  Fields fields =
      parse(sparse_tensor, proto, {Sparse::kValuesFieldNumber, Sparse::kIndicesFieldNumber});
  require(fields.size() == 2, "a sparse tensor needs both values and indices");
  const auto [name, values] = read(fields[Sparse::kValuesFieldNumber].back());
  const Tensor indices = read(fields[Sparse::kIndicesFieldNumber].back()).tensor.to(DType::kI64);
  const Tensor dense = allocate({values.dtype(), checked_shape(proto.dims())});

  // An element's place is one index into the flat tensor, or an index for each axis.
  const Shape extents = indices.rank() == 1 ? Shape{dense.size()} : dense.shape();
  const std::string where = fmt::format("sparse tensor '{}'", printable(name));
  require(indices.size() == values.size() * std::ssize(extents), "{} has {} values for indices {}",
          where, values.size(), indices.shape());
  const int64_t* index = indices.values<int64_t>().data();
  const std::size_t width = size_of(dense.dtype());
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t place = 0;
    for (const int64_t extent : extents) {
      require(0 <= *index && *index < extent, "{} has the index {} outside {}", where, *index,
              dense.shape());
      place = place * extent + *index++;
    }
    std::memcpy(static_cast<char*>(dense.data()) + place * width,
                static_cast<const char*>(values.data()) + i * width, width);
  }
  return {name, dense};
}

Tensor TensorReader::from_bytes(const TensorType& type, const Bytes& file, Encoded data) {
  require(data.size() == type.byte_size(), "has {} bytes, but {} takes {}", data.size(), type,
          type.byte_size());
  void* start = const_cast<std::byte*>(data.data());
  if (type.dtype == DType::kBool) {
    return Tensor::borrow(DType::kU8, type.shape, start).to(DType::kBool);  // Makes each 0 or 1.
  }
  if (file.owner && reinterpret_cast<std::uintptr_t>(start) % size_of(type.dtype) == 0) {
    return Tensor::borrow(type.dtype, type.shape, start, file.owner);
  }
  Tensor copy = allocate_for_copy(type);
  std::memcpy(copy.data(), data.data(), data.size());
  return copy;
}

Tensor TensorReader::from_external(const TensorType& type, const TensorProto& proto) {
  std::string location;
  std::size_t offset = 0;
  std::size_t length = type.byte_size();
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") length = parse_size(entry);
  }
  return with_context(fmt::format("external data '{}'", printable(location)), [&] {
    const Bytes& file = open_external(location);
    require(offset <= file.size() && length <= file.size() - offset,
            "the file has {} bytes, too few for {} at offset {}", file.size(), length, offset);
    return from_bytes(type, file, file.span.subspan(offset, length));
  });
}

const Bytes& TensorReader::open_external(const std::string& location) {
  require(!folder_.empty(), ErrorCode::kInvalidArgument,
          "a model in memory needs the folder that its external data is in");
  const auto leads_out = [](const fs::path& relative) {
    return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
  };
  require(
      location.find('\0') == std::string::npos && !leads_out(fs::path(location).lexically_normal()),
      "it must be a path within the model's folder");
  const fs::path path = fs::canonical(folder_ / location);
  const fs::path folder = fs::canonical(folder_);
  require(!leads_out(path.lexically_relative(folder)) || is_hub_blob(path, folder),
          "it is a link that leads out of the model's folder");
  const auto [entry, is_new] = external_files_.try_emplace(path);
  if (is_new) {
    entry->second = open_(path);
    bytes_left_ += static_cast<int64_t>(entry->second.size());
  }
  return entry->second;
}

/// Huge pages take a fraction of the time to fill, so the copies share one block of them.
Tensor TensorReader::allocate_for_copy(const TensorType& type) {
  constexpr std::int64_t kCacheLine = 64;
  const auto size = static_cast<std::size_t>(round_up(type.byte_size(), kCacheLine));
  if (file_.size() < kHugePage || size == 0 || size > file_.size() - copied_) return allocate(type);
  if (!copies_) copies_ = allocate_pages(file_.size());
  std::byte* start = copies_.get() + std::exchange(copied_, copied_ + size);
  return Tensor::borrow(type.dtype, type.shape, start, copies_);
}

Tensor TensorReader::allocate(const TensorType& type) {
  bytes_left_ -= static_cast<int64_t>(type.byte_size());
  require(bytes_left_ >= 0, ErrorCode::kLimitExceeded,
          "the weights are past the limit of {} bytes more than their files hold",
          limits::kDerivedBytes);
  return {type.dtype, type.shape};
}

}  // namespace besra::onnx_format
