#include "backends/cuda/driver/device.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "backends/cuda/driver/cards.hpp"
#include "backends/cuda/driver/compiler.hpp"
#include "backends/cuda/driver/kernels.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace besra::cuda {
namespace {

constexpr int kOldestCapability = 75;

thread_local const Device* current_device = nullptr;

DeviceInfo read_info(CUdevice device) {
  const auto attribute = [device](CUdevice_attribute which) {
    int value = 0;
    BESRA_CU(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  BESRA_CU(cuDeviceGetName, name.data(), name.size() - 1, device);
  // Memory moves data on both edges of its clock. A GPU that shares the host's may not report it.
  constexpr int kUnknownGigabytes = 100;
  const auto gigabytes =
      static_cast<int>(2e-6 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                       attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return with_architecture(
      {.name = name.data(),
       .capability = capability,
       .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
       .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
       .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
       .shared_bytes_per_multiprocessor =
           attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
       .threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
       .megahertz = std::max(attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000, 1),
       .gigabytes_per_second = gigabytes > 0 ? gigabytes : kUnknownGigabytes,
       .is_integrated = attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0,
       .reads_pageable_memory = attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) != 0});
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  int count = 0;
  BESRA_CU(cuDeviceGetCount, &count);
  require(count > 0, ErrorCode::kDeviceUnavailable, "this machine has no NVIDIA GPU");
  std::vector<DeviceInfo> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    BESRA_CU(cuDeviceGet, &device, ordinal);
    devices.push_back(read_info(device));
  }
  return devices;
}

Device::Scope::Scope(const Device& device) : outer_(current_device) {
  BESRA_CU(cuCtxPushCurrent, device.context_);
  current_device = &device;
}

Device::Scope::~Scope() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
  current_device = outer_;
}

std::shared_ptr<const Device> Device::open(int ordinal) {
  auto device = std::make_shared<Device>(ordinal);
  const Scope scope(*device);
  // Both came with compute capability 9.0, and all limits take both away.
  if (device->info_.has_programmatic_launch) device->info_.largest_cluster = ask_largest_cluster();
  log_at(LogLevel::kDebug, "opened {}", to_string(device->info_));
  return device;
}

const Device& Device::current() {
  require(current_device != nullptr, ErrorCode::kInternal, "no CUDA device is current");
  return *current_device;
}

Device::Device(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  BESRA_CU(cuDeviceGetCount, &count);
  require(0 <= ordinal && ordinal < count, ErrorCode::kDeviceUnavailable,
          "there is no GPU number {}: this machine has {}, counted from 0", ordinal, count);
  BESRA_CU(cuDeviceGet, &handle_, ordinal);
  info_ = read_info(handle_);
  require(info_.capability >= kOldestCapability, ErrorCode::kDeviceUnavailable,
          "the {} is too old: Besra needs compute capability 7.5 (Turing) or later", info_.name);
  const char* limits = std::getenv("BESRA_CUDA_LIMITS");
  info_ = under_limits(held_to_capability(info_, nearest_capability(info_.capability)),
                       limits != nullptr ? limits : "");
  BESRA_CU(cuDevicePrimaryCtxRetain, &context_, handle_);
}

Device::~Device() { driver().cuDevicePrimaryCtxRelease(handle_); }

std::size_t Device::free_bytes() const {
  const Scope scope(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  BESRA_CU(cuMemGetInfo, &free, &total);
  return free;
}

std::shared_ptr<void> Device::on_release(std::function<void()> release) const {
  return {nullptr, [device = shared_from_this(), release = std::move(release)](void*) {
            // This fails only if the context has gone, and the object with it.
            if (driver().cuCtxPushCurrent(device->context_) != CUDA_SUCCESS) return;
            release();
            CUcontext popped = nullptr;
            driver().cuCtxPopCurrent(&popped);
          }};
}

void allow_calls_during_captures() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  BESRA_CU(cuThreadExchangeStreamCaptureMode, &mode);
}

DeviceMemory::DeviceMemory(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  const Device& device = Device::current();
  CUdeviceptr address = 0;
  check(driver().cuMemAlloc(&address, bytes),
        fmt::format("allocating {:.1f} MiB on the {}", bytes / 1048576.0, device.info().name));
  address_ = address;
  owner_ = device.on_release([address] { driver().cuMemFree(address); });
}

PinnedMemory::PinnedMemory(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  void* data = nullptr;
  check(driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        fmt::format("allocating {:.1f} MiB of page-locked memory", bytes / 1048576.0));
  data_ = static_cast<std::byte*>(data);
  owner_ = Device::current().on_release([data] { driver().cuMemFreeHost(data); });
}

Stream::Stream(Performance priority) {
  // 0 is the lowest, and the driver clamps to the highest that the GPU has.
  const int level = priority == Performance::kLow      ? 0
                    : priority == Performance::kNormal ? -1
                                                       : -100;
  BESRA_CU(cuStreamCreateWithPriority, &handle_, CU_STREAM_NON_BLOCKING, level);
  owner_ = Device::current().on_release([handle = handle_] { driver().cuStreamDestroy(handle); });
}

void Stream::upload(Address to, std::span<const std::byte> from) const {
  if (!from.empty()) BESRA_CU(cuMemcpyHtoDAsync, to, from.data(), from.size(), handle_);
}

void Stream::download(std::span<std::byte> to, Address from) const {
  if (!to.empty()) BESRA_CU(cuMemcpyDtoHAsync, to.data(), from, to.size(), handle_);
}

void Stream::copy(Address to, Address from, std::size_t bytes) const {
  if (bytes > 0) BESRA_CU(cuMemcpyDtoDAsync, to, from, bytes, handle_);
}

void Stream::fill(Address to, std::uint8_t value, std::size_t bytes) const {
  if (bytes > 0) BESRA_CU(cuMemsetD8Async, to, value, bytes, handle_);
}

void Stream::synchronize() const { BESRA_CU(cuStreamSynchronize, handle_); }

Event::Event(Kind kind) {
  BESRA_CU(cuEventCreate, &handle_, kind == kTimed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  owner_ = Device::current().on_release([handle = handle_] { driver().cuEventDestroy(handle); });
}

void Event::record(const Stream& stream) const {
  BESRA_CU(cuEventRecord, handle_, stream.handle());
}

void Event::hold_back(const Stream& stream) const {
  BESRA_CU(cuStreamWaitEvent, stream.handle(), handle_, 0);
}

void Event::synchronize() const { BESRA_CU(cuEventSynchronize, handle_); }

float Event::milliseconds_since(const Event& start) const {
  synchronize();
  float milliseconds = 0;
  BESRA_CU(cuEventElapsedTime, &milliseconds, start.handle_, handle_);
  return milliseconds;
}

}  // namespace besra::cuda
