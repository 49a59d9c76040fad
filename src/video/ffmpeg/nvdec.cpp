#include "video/ffmpeg/nvdec.hpp"

#include <dlfcn.h>

// With these, FFmpeg's header needs no CUDA toolkit.
#define CUDA_VERSION 0
using CUcontext = struct CUctx_st*;
using CUstream = struct CUstream_st*;
extern "C" {
#include <libavutil/hwcontext_cuda.h>
}

namespace besra::video {
namespace {

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  require(driver != nullptr, ErrorCode::kDeviceUnavailable, "there is no NVIDIA driver");
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(driver, name));
  const int result = function != nullptr ? function(arguments...) : -1;
  require(result == 0, ErrorCode::kDeviceUnavailable, "{} failed with CUDA's error {}", name,
          result);
}

/// FFmpeg's own way to the primary context fails if that is in use with other flags than it likes.
Owned<AVBufferRef> open_device(int gpu) {
  int handle = 0;
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &handle, gpu);
  Owned<AVBufferRef> buffer(av_hwdevice_ctx_alloc(AV_HWDEVICE_TYPE_CUDA));
  require(buffer != nullptr, ErrorCode::kDeviceUnavailable, "this FFmpeg has no CUDA");
  const auto* device = reinterpret_cast<AVHWDeviceContext*>(buffer->data);
  // Never released, since frames may outlive everything else.
  call_driver("cuDevicePrimaryCtxRetain",
              &static_cast<AVCUDADeviceContext*>(device->hwctx)->cuda_ctx, handle);
  check(av_hwdevice_ctx_init(buffer.get()), "start NVDEC");
  return buffer;
}

/// FFmpeg only queues a copy between two frames on the GPU, and other streams do not wait for it.
void finish_copies(const AVBufferRef& buffer) {
  const auto* device = reinterpret_cast<AVHWDeviceContext*>(buffer.data);
  const auto* cuda = static_cast<AVCUDADeviceContext*>(device->hwctx);
  CUcontext popped = nullptr;
  call_driver("cuCtxPushCurrent_v2", cuda->cuda_ctx);
  call_driver("cuStreamSynchronize", cuda->stream);
  call_driver("cuCtxPopCurrent_v2", &popped);
}

/// Called again without the GPU's format if the GPU cannot decode the stream.
AVPixelFormat choose_format(AVCodecContext* codec, const AVPixelFormat* offered) {
  const bool is_wanted = Nvdec::takes(*codec, codec->sw_pix_fmt);
  // Formats in ordinary memory come last.
  while (offered[1] != AV_PIX_FMT_NONE && !(*offered == AV_PIX_FMT_CUDA && is_wanted)) {
    ++offered;
  }
  if (*offered != AV_PIX_FMT_CUDA) CodecLog::of(*codec).note_fall_to_cpu();
  return *offered;
}

}  // namespace

bool Nvdec::takes(const AVCodecContext& codec, AVPixelFormat format) {
  // FFmpeg's frames on a GPU have no last row of chroma where the height is odd.
  if (codec.height % 2 != 0 || (format != AV_PIX_FMT_YUV420P && format != AV_PIX_FMT_YUVJ420P))
    return false;
  for (int i = 0; const AVCodecHWConfig* way = avcodec_get_hw_config(codec.codec, i); ++i) {
    if (way->device_type == AV_HWDEVICE_TYPE_CUDA) return true;
  }
  return false;
}

Nvdec::Nvdec(AVCodecContext& codec, int gpu) : device_(open_device(gpu)) {
  codec.hw_device_ctx = own(av_buffer_ref(device_.get())).release();
  codec.get_format = choose_format;
}

Owned<AVFrame> Nvdec::copy(const AVFrame& decoded) {
  const auto frames = [this] { return reinterpret_cast<AVHWFramesContext*>(pool_->data); };
  if (!pool_ || frames()->width != decoded.width || frames()->height != decoded.height) {
    pool_ = own(av_hwframe_ctx_alloc(device_.get()));
    frames()->format = AV_PIX_FMT_CUDA;
    frames()->sw_format = AV_PIX_FMT_NV12;
    frames()->width = decoded.width;
    frames()->height = decoded.height;
    check(av_hwframe_ctx_init(pool_.get()), "make frames on the GPU");
  }
  Owned<AVFrame> frame = own(av_frame_alloc());
  check(av_hwframe_get_buffer(pool_.get(), frame.get(), 0), "make a frame on the GPU");
  check(av_hwframe_transfer_data(frame.get(), &decoded, 0), "copy a frame on the GPU");
  finish_copies(*device_);
  frame->colorspace = decoded.colorspace;
  frame->color_range = decoded.color_range;
  return frame;
}

void move_to_host(AVFrame& frame) {
  if (frame.format != AV_PIX_FMT_CUDA) return;
  const Owned<AVFrame> nv12 = own(av_frame_alloc());
  check(av_hwframe_transfer_data(nv12.get(), &frame, 0), "copy a frame from the GPU");
  // In planes, as the CPU decodes it: FFmpeg's scaler interpolates NV12's chroma in another way.
  const Owned<AVFrame> copy = new_frame(AV_PIX_FMT_YUV420P, nv12->width, nv12->height);
  Owned<SwsContext> scaler;
  convert(scaler, *nv12, *copy);
  check(av_frame_copy_props(copy.get(), &frame), "copy a frame from the GPU");
  av_frame_unref(&frame);
  av_frame_move_ref(&frame, copy.get());
}

}  // namespace besra::video
