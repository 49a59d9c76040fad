#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

namespace {

static_assert(BESRA_BOOL == static_cast<int>(DType::kBool));

DType checked_dtype(int32_t value) {
  require(value >= BESRA_F32 && value <= BESRA_BOOL, ErrorCode::kInvalidArgument,
          "{} is not a besra_dtype", value);
  return static_cast<DType>(value);
}

}  // namespace

void besra_tensor::assign(Tensor tensor) noexcept {
  value = std::move(tensor);
  info = describe("", value.dtype(), value.shape());
}

besra_tensor_info c_api::describe(const char* name, DType dtype, const Shape& shape) {
  return {sizeof(besra_tensor_info), name, static_cast<int32_t>(dtype),
          static_cast<int32_t>(shape.size()), shape.data()};
}

TensorInfo c_api::tensor_info_of(const besra_tensor_info* info) {
  const besra_tensor_info given = read_struct(info, "info");
  require(given.rank >= 0, ErrorCode::kInvalidArgument, "a tensor's rank cannot be {}", given.rank);
  const auto shape = array_of(given.shape, given.rank, "shape");
  return {given.name != nullptr ? given.name : "", checked_dtype(given.dtype),
          Shape(shape.begin(), shape.end())};
}

std::vector<Input> c_api::inputs_of(const besra_input* inputs, std::size_t count) {
  std::vector<Input> result;
  for (const besra_input& input : read_structs(inputs, count, "inputs")) {
    require((input.tensor != nullptr) != (input.frame_count > 0), ErrorCode::kInvalidArgument,
            "input {} needs either a tensor or frames", result.size());
    if (input.tensor != nullptr) {
      result.emplace_back(input.tensor->value);
    } else {
      result.emplace_back(frames_of(input.frames, input.frame_count));
    }
  }
  return result;
}

std::vector<Tensor> c_api::tensors_of(std::span<besra_tensor* const> handles) {
  std::vector<Tensor> tensors;
  for (const besra_tensor* handle : handles) {
    tensors.push_back(handle != nullptr ? handle->value : Tensor());
  }
  return tensors;
}

void c_api::check_output_count(std::size_t places, std::size_t outputs) {
  require(places == outputs, ErrorCode::kInvalidArgument,
          "`output_count` is {}, but the model has {} outputs", places, outputs);
}

void c_api::deliver(std::vector<Tensor> results, std::span<besra_tensor*> handles) {
  check_output_count(handles.size(), results.size());
  std::vector<std::unique_ptr<besra_tensor>> made(handles.size());
  for (std::size_t i = 0; i < handles.size(); ++i) {
    if (handles[i] == nullptr) made[i] = std::make_unique<besra_tensor>(Tensor());
  }
  for (std::size_t i = 0; i < handles.size(); ++i) {
    if (made[i]) handles[i] = made[i].release();
    handles[i]->assign(std::move(results[i]));
  }
}

besra_status besra_tensor_create(const besra_tensor_info* info, besra_tensor** tensor) {
  return create(tensor, [&] {
    const TensorInfo type = tensor_info_of(info);
    return new besra_tensor(Tensor(type.dtype, type.shape));
  });
}

besra_status besra_tensor_pinned(const besra_tensor_info* info, const char* device,
                                 besra_tensor** tensor) {
  return create(tensor, [&] {
    const TensorInfo type = tensor_info_of(info);
    return new besra_tensor(pinned(type.dtype, type.shape, device != nullptr ? device : "cuda"));
  });
}

besra_status besra_tensor_borrow(const besra_tensor_info* info, void* data, besra_tensor** tensor) {
  return create(tensor, [&] {
    const TensorInfo type = tensor_info_of(info);
    return new besra_tensor(Tensor::borrow(type.dtype, type.shape, BESRA_GIVEN(data)));
  });
}

besra_status besra_tensor_map(const besra_tensor_info* info, int descriptor, size_t offset,
                              besra_tensor** tensor) {
  return create(tensor, [&] {
    const TensorInfo type = tensor_info_of(info);
    return new besra_tensor(Tensor::map(type.dtype, type.shape, descriptor, offset));
  });
}

besra_status besra_tensor_copy(const besra_tensor* tensor, int32_t dtype, besra_tensor** copy) {
  return create(copy, [&] {
    const Tensor& source = BESRA_GIVEN(tensor)->value;
    const DType wanted = checked_dtype(dtype);
    return new besra_tensor(wanted == source.dtype() ? source.clone() : source.to(wanted));
  });
}

const besra_tensor_info* besra_tensor_get_info(const besra_tensor* tensor) {
  return tensor != nullptr ? &tensor->info : nullptr;
}

void* besra_tensor_data(const besra_tensor* tensor) {
  return tensor != nullptr ? tensor->value.data() : nullptr;
}

size_t besra_tensor_byte_size(const besra_tensor* tensor) {
  return tensor != nullptr ? tensor->value.byte_size() : 0;
}

void besra_tensor_destroy(besra_tensor* tensor) { delete tensor; }
