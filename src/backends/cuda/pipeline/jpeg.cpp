#include "backends/cuda/pipeline/jpeg.hpp"

#include "core/log.hpp"

#ifndef BESRA_NVJPEG

std::unique_ptr<besra::cuda::JpegDecoder> besra::cuda::JpegDecoder::open(int /*threads*/) {
  log_at(LogLevel::kInfo, "JPEG files are decoded on the CPU: this build has no nvJPEG");
  return nullptr;
}

#else

#include <dlfcn.h>
#include <nvjpeg.h>

#include <future>
#include <map>
#include <mutex>

#include "core/tensor.hpp"
#include "core/thread_pool.hpp"
#include "image/codecs.hpp"
#include "image/jpeg_scan.hpp"

namespace besra::cuda {
namespace {

// clang-format off
#define BESRA_NVJPEG_FUNCTIONS(X)                                                                  \
  X(nvjpegCreateEx) X(nvjpegDestroy) X(nvjpegJpegStateCreate) X(nvjpegJpegStateDestroy)            \
  X(nvjpegJpegStreamCreate) X(nvjpegJpegStreamDestroy) X(nvjpegJpegStreamParseHeader)              \
  X(nvjpegDecodeBatchedSupported) X(nvjpegDecodeBatchedInitialize) X(nvjpegDecodeBatched)
// clang-format on

struct Nvjpeg {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define BESRA_DECLARE(name) decltype(&::name) name = nullptr;
  BESRA_NVJPEG_FUNCTIONS(BESRA_DECLARE)
#undef BESRA_DECLARE
};

/// Loaded at run time, so that the back end works where the library is not installed.
const Nvjpeg& nvjpeg() {
  static const Nvjpeg loaded = [] {
    const std::string name = fmt::format("libnvjpeg.so.{}", NVJPEG_VER_MAJOR);
    void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    require(library != nullptr, ErrorCode::kDeviceUnavailable, "{} does not load", name);
    Nvjpeg functions;
#define BESRA_LOOK_UP(function) look_up(library, name, #function, functions.function);
    BESRA_NVJPEG_FUNCTIONS(BESRA_LOOK_UP)
#undef BESRA_LOOK_UP
    return functions;
  }();
  return loaded;
}

/// Makes one of nvJPEG's objects, to be destroyed with the device current.
template <class Handle, class Create>
std::shared_ptr<void> make(Handle& handle, const Create& create,
                           nvjpegStatus_t (*destroy)(Handle)) {
  const nvjpegStatus_t status = create();
  require(status != NVJPEG_STATUS_ARCH_MISMATCH, ErrorCode::kDeviceUnavailable,
          "this GPU has no JPEG engine");
  require(status == NVJPEG_STATUS_SUCCESS, ErrorCode::kDeviceUnavailable,
          "nvJPEG did not start (status {})", static_cast<int>(status));
  return Device::current().on_release([handle, destroy] { destroy(handle); });
}

struct Engines {
  nvjpegHandle_t handle = nullptr;
  std::shared_ptr<void> owner;
};

/// Those of the current device. They are slow to start, so all its decoders share them.
std::shared_ptr<const Engines> open_engines() {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<const Engines> > by_device;
  const std::lock_guard lock(mutex);
  std::weak_ptr<const Engines>& known = by_device[Device::current().ordinal()];
  if (auto engines = known.lock()) return engines;
  // Without interpolated chroma, colours differ from libjpeg's at every sharp edge.
  constexpr unsigned kFlags = NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION;
  const auto engines = std::make_shared<Engines>();
  nvjpegHandle_t& handle = engines->handle;
  engines->owner = make(
      handle,
      [&] {
        return nvjpeg().nvjpegCreateEx(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr, kFlags, &handle);
      },
      nvjpeg().nvjpegDestroy);
  known = engines;
  return engines;
}

FileBytes as_file(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

class NvjpegDecoder : public JpegDecoder {
 public:
  explicit NvjpegDecoder(int threads) : pool_(threads, {}) {
    state_owner_ = make(
        state_, [&] { return api_.nvjpegJpegStateCreate(handle_, &state_); },
        api_.nvjpegJpegStateDestroy);
    header_owner_ = make(
        header_, [&] { return api_.nvjpegJpegStreamCreate(handle_, &header_); },
        api_.nvjpegJpegStreamDestroy);
  }

  std::vector<ImageView> decode(std::span<const std::span<const std::byte> > files,
                                const Stream& stream) override {
    std::vector<ImageView> views(files.size());
    std::size_t bytes = 0;
    for (std::size_t i = 0; i < files.size(); ++i) {
      const std::optional<Size> size = plain_jpeg_size(as_file(files[i]));
      if (!size || !is_supported(as_file(files[i]))) continue;
      views[i] = {.width = size->width, .height = size->height, .on_device = true};
      views[i].planes[0].pitch = round_up(3 * int64_t{size->width}, 256);
      bytes += views[i].planes[0].pitch * size->height;
    }
    if (bytes == 0) return views;
    stream.synchronize();  // An error may have ended the last call before anyone waited for it.
    if (bytes > pixels_.size()) {
      pixels_ = {};
      pixels_ = DeviceMemory(bytes + bytes / 4);
    }
    // The engines make a picture of any scan, so libjpeg reads each while they work. The CPU's
    // decoder then says what is wrong with which file.
    auto decoded = std::async(std::launch::async, [&, &device = Device::current()] {
      const Device::Scope scope(device);
      return decode_into(views, files, stream);
    });
    std::vector<std::uint8_t> is_sound(files.size());
    pool_.parallel_for(std::ssize(files), [&](int64_t i, int /*worker*/) {
      is_sound[i] = views[i].width > 0 && has_sound_scan(as_file(files[i])) ? 1 : 0;
    });
    const bool is_decoded = decoded.get();
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (!is_decoded || is_sound[i] == 0) views[i] = {};
    }
    return views;
  }

 private:
  bool is_supported(FileBytes file) const {
    int objection = -1;
    return api_.nvjpegJpegStreamParseHeader(handle_, file.data(), file.size(), header_) ==
               NVJPEG_STATUS_SUCCESS &&
           api_.nvjpegDecodeBatchedSupported(handle_, header_, &objection) ==
               NVJPEG_STATUS_SUCCESS &&
           objection == 0;
  }

  bool decode_into(std::vector<ImageView>& views,
                   std::span<const std::span<const std::byte> > files, const Stream& stream) {
    std::vector<const unsigned char*> starts;
    std::vector<std::size_t> lengths;
    std::vector<nvjpegImage_t> targets;
    auto* next = as_pointer<unsigned char>(pixels_.address());
    for (std::size_t i = 0; i < files.size(); ++i) {
      if (views[i].width == 0) continue;
      ImageView::Plane& plane = views[i].planes[0];
      plane.data = next;
      starts.push_back(as_file(files[i]).data());
      lengths.push_back(files[i].size());
      targets.push_back({{next}, {static_cast<std::size_t>(plane.pitch)}});
      next += plane.pitch * views[i].height;
    }
    const int count = static_cast<int>(targets.size());
    const bool is_ready =
        std::exchange(batch_size_, 0) == count ||
        api_.nvjpegDecodeBatchedInitialize(handle_, state_, count, 1, NVJPEG_OUTPUT_RGBI) ==
            NVJPEG_STATUS_SUCCESS;
    if (is_ready &&
        api_.nvjpegDecodeBatched(handle_, state_, starts.data(), lengths.data(), targets.data(),
                                 stream.handle()) == NVJPEG_STATUS_SUCCESS) {
      batch_size_ = count;
    }
    return batch_size_ == count;
  }

  const Nvjpeg& api_ = nvjpeg();
  ThreadPool pool_;
  DeviceMemory pixels_;
  std::shared_ptr<const Engines> engines_ = open_engines();
  nvjpegHandle_t handle_ = engines_->handle;
  nvjpegJpegState_t state_ = nullptr;
  nvjpegJpegStream_t header_ = nullptr;
  int batch_size_ = 0;  ///< What the state is ready for.
  std::shared_ptr<void> state_owner_;
  std::shared_ptr<void> header_owner_;
};

}  // namespace

std::unique_ptr<JpegDecoder> JpegDecoder::open(int threads) {
  try {
    return std::make_unique<NvjpegDecoder>(threads);
  } catch (const Error& error) {
    log_at(LogLevel::kInfo, "JPEG files are decoded on the CPU: {}", error.what());
    return nullptr;
  }
}

}  // namespace besra::cuda

#endif
