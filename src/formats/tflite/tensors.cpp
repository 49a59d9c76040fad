#include "formats/tflite/tensors.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra::tflite {
namespace {

Shape extents_in(const flatbuffers::Vector<int>* list) {
  const std::vector<int> extents = numbers_of(list);
  require(std::ssize(extents) <= limits::kTensorRank, ErrorCode::kLimitExceeded,
          "a tensor is past the limit of {} axes", limits::kTensorRank);
  return {extents.begin(), extents.end()};
}

}  // namespace

std::string_view buffer_of(const schema::Model& model, std::size_t index, std::string_view file) {
  const std::size_t count = model.buffers() == nullptr ? 0 : model.buffers()->size();
  if (index == 0 && count == 0) return {};
  require(index < count, "there is no buffer {}", index);
  const schema::Buffer& buffer = *model.buffers()->Get(static_cast<flatbuffers::uoffset_t>(index));
  if (buffer.offset() <= 1) return view_of(buffer.data());
  require(buffer.offset() <= file.size(), "buffer {} lies outside the file", index);
  return file.substr(buffer.offset(), buffer.size());
}

Tensors::Tensors(Writer& writer, std::string_view file, const schema::Model& model,
                 const schema::SubGraph& subgraph)
    : writer_(writer),
      file_(file),
      model_(model),
      tables_(tables_of(subgraph.tensors())),
      stored_(tables_.size()),
      real_(tables_.size()) {}

const schema::Tensor& Tensors::table(int index) const {
  require(index >= 0 && index < std::ssize(tables_), "there is no tensor {}", index);
  return *tables_[index];
}

std::string Tensors::name(int index) const {
  // A converter joins the names of all that it fused.
  const std::string_view all = view_of(table(index).name()).substr(0, 200);
  return all.empty() ? fmt::format("tensor {}", index) : std::string(all.substr(0, all.find(';')));
}

Shape Tensors::shape(int index) const { return extents_in(table(index).shape()); }

DType Tensors::dtype(int index) const {
  using enum DType;
  static const std::map<int, DType> kTypes{
      {0, kF32}, {1, kF16},  {2, kI32},  {3, kU8},   {4, kI64},  {6, kBool}, {7, kI16},
      {9, kI8},  {10, kF64}, {12, kU64}, {15, kU32}, {16, kU16}, {18, kBf16}};
  if (signed_filters_.contains(index)) return kI8;
  const int code = table(index).type();
  require(kTypes.contains(code), ErrorCode::kUnsupported,
          "tensor '{}' has TFLite's type {}, which Besra lacks", printable(name(index)), code);
  return kTypes.at(code);
}

TensorInfo Tensors::info(int index) const {
  const Shape signature = extents_in(table(index).shape_signature());
  Shape extents = shape(index);
  // An open side has 1 in the shape, unless the converter was given a size to start with.
  for (std::size_t axis = 0; axis < std::min(signature.size(), extents.size()); ++axis) {
    if (signature[axis] < 0 && extents[axis] == 1) extents[axis] = -1;
  }
  return {name(index), dtype(index), extents};
}

Tensors::Coding Tensors::coding(int index) const {
  const schema::Quantization* parameters = table(index).quantization();
  if (parameters == nullptr) return {};
  require(parameters->details_type() == 0, ErrorCode::kUnsupported,
          "tensor '{}' is quantised in blocks, which Besra lacks", printable(name(index)));
  Coding coding{numbers_of(parameters->scale()), numbers_of(parameters->zero_point())};
  // Old converters wrote a scale of 0 for a tensor that is not quantised.
  if (is_float(dtype(index)) || coding.scales.empty() || coding.scales == std::vector{0.0F})
    return {};
  coding.zeros.resize(coding.scales.size(), coding.zeros.empty() ? 0 : coding.zeros[0]);
  // Some converters give a bias its filter's axis.
  if (shape(index).size() > 1) coding.axis = parameters->quantized_dimension();
  return coding;
}

DType Tensors::real_dtype(int index) const {
  return is_float(dtype(index)) || is_quantised(index) ? DType::kF32 : dtype(index);
}

std::string Tensors::convert(const char* type, const std::string& value, int index, int64_t axis) {
  const Coding own = coding(index);
  if (own.scales.empty()) return value;
  const Shape extents = own.scales.size() == 1 ? Shape{} : Shape{std::ssize(own.scales)};
  return writer_.add(type,
                     {value, writer_.weight(make_tensor(extents, own.scales)),
                      writer_.weight(make_tensor(extents, own.zeros).to(dtype(index)))},
                     {{"axis", axis}});
}

std::string Tensors::stored(int index) {
  const schema::Tensor& tensor = table(index);
  std::string& value = stored_[index];
  if (!value.empty()) return value;
  if (!real_[index].empty()) {
    return value = convert("QuantizeLinear", real_[index], index, coding(index).axis);
  }
  return value = with_context(fmt::format("tensor '{}'", printable(name(index))), [&] {
           require(tensor.sparsity() == nullptr, ErrorCode::kUnsupported,
                   "Besra lacks sparse tensors");
           const TensorType type{dtype(index), shape(index)};
           const std::string_view bytes = buffer_of(model_, tensor.buffer(), file_);
           require(!bytes.empty() || type.size() == 0,
                   "has no data, and no earlier operator makes it");
           copied_ += bytes.size();
           require(copied_ <= file_.size() + limits::kDerivedBytes, ErrorCode::kLimitExceeded,
                   "the tensors share far more data than the file holds");
           const Tensor weight = tensor_from_bytes(type, bytes);
           return writer_.weight(is_float(type.dtype) ? weight.to(DType::kF32) : weight);
         });
}

std::string Tensors::real(int index) {
  if (index == -1) return {};
  const int64_t axis = coding(index).axis;
  if (real_[index].empty()) real_[index] = convert("DequantizeLinear", stored(index), index, axis);
  return real_[index];
}

std::string Tensors::transposed(int index, const Ints& order) {
  const int64_t axis = std::ranges::find(order, coding(index).axis) - order.begin();
  if (!real_[index].empty()) return writer_.transpose(real_[index], order);
  return convert("DequantizeLinear", writer_.transpose(stored(index), order), index, axis);
}

std::string Tensors::define(int index, const std::string& value, bool exact) {
  const int64_t axis = coding(index).axis;
  real_[index] = value;
  stored_[index].clear();
  if (!exact) real_[index] = convert("DequantizeLinear", stored(index), index, axis);
  return real_[index];
}

void Tensors::cast(int from, int to) {
  const DType type = is_float(dtype(to)) ? DType::kF32 : dtype(to);
  stored_[to] = writer_.cast(stored(from), type);
  real_[to].clear();
}

void Tensors::note_filter(int index, int input) {
  if (dtype(index) == DType::kU8 && is_float(dtype(input)) && stored_[index].empty()) {
    signed_filters_.insert(index);
  }
}

void Tensors::add_input(int index) {
  const TensorInfo input = info(index);
  stored_[index] = writer_.input(input);
}

void Tensors::add_output(int index) {
  // The shapes of results are often missing or stale, so they are left to be worked out.
  TensorInfo output{name(index), dtype(index)};
  const Network& network = writer_.network();
  if (std::ranges::count(network.inputs, output.name, &TensorInfo::name) > 0 ||
      std::ranges::count(network.outputs, output.name, &TensorInfo::name) > 0) {
    output.name += fmt::format(":{}", network.outputs.size());
  }
  writer_.output(stored(index), output);
}

}  // namespace besra::tflite
