#include "core/error.hpp"
#include "native.hpp"

namespace besra::python {
namespace {

nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  const std::string_view name = name_of(dtype);
  Code code = name.starts_with('f') ? Code::Float : name.starts_with('i') ? Code::Int : Code::UInt;
  if (dtype == DType::kBf16) code = Code::Bfloat;
  if (dtype == DType::kBool) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType besra_type(nb::dlpack::dtype type) {
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    if (dlpack_type(static_cast<DType>(i)) == type) return static_cast<DType>(i);
  }
  throw nb::type_error("a tensor's elements must be integers, real numbers or booleans");
}

template <class... Access>
Tensor borrow(nb::handle object, bool may_copy, const char* expected) {
  using Array = nb::ndarray<Access..., nb::c_contig, nb::device::cpu>;
  const auto array = std::make_shared<Array>();
  if (object.is_none() || !nb::try_cast(object, *array, may_copy)) throw nb::type_error(expected);
  const DType dtype = besra_type(array->dtype());
  Shape shape(array->shape_ptr(), array->shape_ptr() + array->ndim());
  if (array->size() == 0) return {dtype, std::move(shape)};
  return Tensor::borrow(dtype, std::move(shape), const_cast<void*>(array->data()), array);
}

}  // namespace

Tensor tensor_of(nb::handle array) {
  return borrow<nb::ro>(array, true, "expected a NumPy or DLPack array in host memory");
}

std::vector<Tensor> outputs_of(const nb::list& arrays) {
  std::vector<Tensor> tensors;
  for (const nb::handle array : arrays) {
    tensors.push_back(borrow(array, false, "an output must be a dense, writable host array"));
  }
  return tensors;
}

std::vector<Input> inputs_of(const nb::list& inputs) {
  std::vector<Input> result;
  for (const nb::handle input : inputs) {
    result.push_back(nb::isinstance<nb::list>(input) ? Input(frames_of(input)) : tensor_of(input));
  }
  return result;
}

nb::object to_array(Tensor tensor) {
  if (tensor.dtype() == DType::kBf16) tensor = tensor.to(DType::kF32);  // NumPy has no such type.
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(tensor.dtype()))
      .cast();
}

nb::list to_arrays(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(to_array(tensor));
  return arrays;
}

}  // namespace besra::python
