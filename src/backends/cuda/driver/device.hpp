#pragma once

// Owners of the driver's objects. Making and using one needs a Device::Scope on the calling thread;
// destroying one does not.

#include <functional>
#include <memory>
#include <span>

#include "backends/cuda/driver/api.hpp"
#include "backends/cuda/driver/launch.hpp"
#include "besra/options.hpp"

namespace besra::cuda {

/// Throws kDeviceUnavailable unless there is at least one.
std::vector<DeviceInfo> list_devices();

/// A GPU's primary context, which is the one that the CUDA runtime, and so the caller, uses too.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// Makes the device current on this thread while it lasts.
  class Scope {
   public:
    explicit Scope(const Device& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Device* outer_;
  };

  /// Under BESRA_CUDA_LIMITS. Throws kDeviceUnavailable if there is no such GPU, or it is too old.
  static std::shared_ptr<const Device> open(int ordinal);
  /// The device of the innermost Scope.
  static const Device& current();

  explicit Device(int ordinal);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  int ordinal() const { return ordinal_; }
  const DeviceInfo& info() const { return info_; }
  std::size_t free_bytes() const;

  /// Calls `release`, with this device current, when the last copy of the result has gone.
  std::shared_ptr<void> on_release(std::function<void()> release) const;

 private:
  int ordinal_;
  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  DeviceInfo info_;
};

/// For Besra's own threads. Without it, an allocation on this thread would fail, and spoil the
/// capture, while the caller captures a CUDA graph on another.
void allow_calls_during_captures();

/// Memory on the GPU, aligned to 256 bytes. Copies share it.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  explicit DeviceMemory(std::size_t bytes);
  Address address() const { return address_; }
  std::size_t size() const { return size_; }

 private:
  Address address_ = 0;
  std::size_t size_ = 0;
  std::shared_ptr<void> owner_;
};

/// Page-locked host memory, which kernels can address too. Copies share it.
class PinnedMemory {
 public:
  PinnedMemory() = default;
  explicit PinnedMemory(std::size_t bytes);
  std::byte* data() const { return data_; }
  Address address() const { return reinterpret_cast<Address>(data_); }
  std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<void> owner_;
};

/// A queue of work. Nothing but synchronize() waits for the GPU, except that copies from and to
/// memory that is not page-locked are done with that memory when they return.
class Stream {
 public:
  /// A new stream that does not wait for the default one.
  Stream() : Stream(Performance::kNormal) {}
  explicit Stream(Performance priority);
  /// Someone else's.
  explicit Stream(CUstream handle) : handle_(handle) {}
  CUstream handle() const { return handle_; }

  void upload(Address to, std::span<const std::byte> from) const;
  void download(std::span<std::byte> to, Address from) const;
  void copy(Address to, Address from, std::size_t bytes) const;
  void fill(Address to, std::uint8_t value, std::size_t bytes) const;
  void synchronize() const;

 private:
  CUstream handle_ = nullptr;
  std::shared_ptr<void> owner_;
};

class Event {
 public:
  enum Kind { kTimed, kUntimed };
  explicit Event(Kind kind = kTimed);
  void record(const Stream& stream) const;
  /// Makes later work on `stream` wait for the last record().
  void hold_back(const Stream& stream) const;
  void synchronize() const;
  /// Waits for this event.
  float milliseconds_since(const Event& start) const;

 private:
  CUevent handle_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace besra::cuda
