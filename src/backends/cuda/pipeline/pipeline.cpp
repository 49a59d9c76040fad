#include "backends/cuda/pipeline/pipeline.hpp"

#include <bit>

#include "backends/cuda/pipeline/batch.hpp"
#include "core/stopwatch.hpp"
#include "image/pixel_format.hpp"

namespace besra::cuda {
namespace {

constexpr int kUsualLargestBatch = 32;

/// A wrong pointer would otherwise fault in a kernel, and take the caller's context with it.
void check_planes(const ImageView& image) {
  for (int plane = 0; plane < plane_count(image.format); ++plane) {
    const PlaneExtent extent = plane_extent(image, plane);
    for (const std::uint8_t* sample :
         {plane_row(image, plane, 0),
          plane_row(image, plane, extent.rows - 1) + extent.row_bytes - 1}) {
      check_reachable(sample, "an image that is marked on_device");
    }
  }
}

template <class T>
void check_array(const T* first, std::size_t count, std::string_view what) {
  require(reinterpret_cast<Address>(first) % sizeof(T) == 0, ErrorCode::kInvalidArgument,
          "the address of {} is not a multiple of {} bytes", what, sizeof(T));
  check_reachable(first, what);
  check_reachable(first + count - 1, what);
}

class CudaPipeline : public Pipeline {
 public:
  CudaPipeline(Gpu& gpu, const RunQueue& queue, Staging& staging, const DetectionGraph& source,
               Tuning tuning)
      : gpu_(gpu), stream_(queue.stream), staging_(staging), source_(source), order_(gpu, queue) {
    batch_for(gpu.options.batch.opt, tuning);
  }

  void detect(std::span<const PlacedImage> images, const Selection& selection,
              std::span<Detections> results, StageTimes& times) override {
    const Device::Scope scope(*gpu_.device);
    for (const PlacedImage& image : images) {
      if (image.view.on_device) check_planes(image.view);
    }
    in_parts(images, [&](Batch& batch, std::span<const PlacedImage> part, std::size_t first) {
      Stopwatch stopwatch;
      const std::vector<DeviceImage> views = staging_.upload(part, stream_);
      times.preprocess += stopwatch.lap();
      const auto run = [&](Batch& runner, std::size_t start, std::size_t count) {
        do {
          run_checked(runner, std::span(views).subspan(start, count), selection, {}, stream_);
          times.network += stopwatch.lap();
        } while (!runner.read(results.subspan(first + start, count), staging_, stream_));
        times.postprocess += stopwatch.lap();
      };
      run(batch, 0, views.size());
      mend(batch, views.size(), run);
    });
  }

  void enqueue(std::span<const PlacedImage> images, const Selection& selection,
               const DeviceDetections& results, void* stream) override {
    const Device::Scope scope(*gpu_.device);
    for (const PlacedImage& image : images) {
      require(image.view.on_device, ErrorCode::kInvalidArgument,
              "enqueue() takes only images in the GPU's memory, marked on_device");
      check_planes(image.view);
    }
    const std::size_t places = images.size() * results.capacity;
    check_array(results.counts, images.size(), "the array of counts");
    check_array(results.boxes, 4 * places, "the array of boxes");
    check_array(results.scores, places, "the array of scores");
    check_array(results.class_ids, places, "the array of class ids");
    const Stream callers(static_cast<CUstream>(stream));
    in_parts(images, [&](Batch& batch, std::span<const PlacedImage> part, std::size_t first) {
      std::vector<DeviceImage> views;
      for (const PlacedImage& image : part) views.push_back({image});
      const Alarms& alarms = batch.network().alarms();
      if (!batch.network().may_overflow() ||
          (!gpu_.overflows.wants_check() && alarms.has_been_checked())) {
        const AlarmReport report = alarms.to_flag(gpu_.overflows.flag());
        return order_.add(callers, [&] {
          batch.enqueue(views, text_for(source_), selection, from_image(results, first), report,
                        callers);
        });
      }
      const auto run = [&](Batch& runner, std::size_t start, std::size_t count) {
        run_checked(runner, std::span(views).subspan(start, count), selection,
                    from_image(results, first + start), callers);
      };
      run(batch, 0, views.size());
      mend(batch, views.size(), run);
    });
  }

 private:
  void run_checked(Batch& batch, std::span<const DeviceImage> images, const Selection& selection,
                   const std::optional<DeviceDetections>& results, const Stream& stream) const {
    Alarms& alarms = batch.network().alarms();
    alarms.forget();  // A call that ended in an error may have left some.
    const AlarmReport report = alarms.to_host();
    order_.add(stream, [&] {
      batch.enqueue(images, text_for(source_), selection, results, report, stream);
    });
    order_.finish();
  }

  /// Has run(batch, start, count) do again in FP32 each of `images` that overflowed in `batch`.
  template <class Run>
  void mend(Batch& batch, std::size_t images, const Run& run) {
    const NetworkPlan& plan = batch.network().plan();
    for (const int image : batch.network().alarms().take()) {
      if (image >= images) break;
      if (!survey_) survey_.emplace(gpu_, source_, plan_survey(plan), Tuning::kGuess, stream_);
      run(*survey_, image, 1);
      learn_from(gpu_, survey_->network(), plan, stream_);
    }
  }

  template <class Run>
  void in_parts(std::span<const PlacedImage> images, const Run& run) {
    const std::size_t largest = largest_batch(gpu_.options.batch);
    for (std::size_t first = 0; first < images.size(); first += largest) {
      const auto part = images.subspan(first, std::min(largest, images.size() - first));
      run(batch_for(static_cast<int>(part.size()), Tuning::kInBackground), part, first);
    }
  }

  Batch& batch_for(int images, Tuning tuning) {
    if (revision_ != gpu_.overflows.revision()) {
      order_.finish();
      batches_.clear();
      survey_.reset();
      revision_ = gpu_.overflows.revision();
      options_ = gpu_.plan_options(1);
    }
    const int room = batch_room(gpu_.options.batch, images);
    if (const auto found = batches_.find(room); found != batches_.end()) return found->second;
    options_.images = room;
    return batches_
        .try_emplace(room, gpu_, source_, plan_detection(source_, options_), tuning, stream_)
        .first->second;
  }

  Gpu& gpu_;
  Stream stream_;
  Staging& staging_;
  const DetectionGraph& source_;
  int revision_ = gpu_.overflows.revision();
  PlanOptions options_ = gpu_.plan_options(1);  ///< Kept, so that one survey fits all the batches.
  std::map<int, Batch> batches_;
  std::optional<Batch> survey_;
  RunOrder order_;
};

}  // namespace

int largest_batch(const BatchRange& range) {
  return range.max > 0 ? range.max : std::max(range.opt, kUsualLargestBatch);
}

int batch_room(const BatchRange& range, int images) {
  if (images <= range.min) return range.min;
  const int power = static_cast<int>(std::bit_ceil(static_cast<unsigned>(images)));
  return std::min(power, images <= range.opt ? range.opt : largest_batch(range));
}

std::unique_ptr<Pipeline> make_pipeline(Gpu& gpu, const RunQueue& queue, Staging& staging,
                                        const DetectionGraph& source, Tuning tuning) {
  const Device::Scope scope(*gpu.device);
  return std::make_unique<CudaPipeline>(gpu, queue, staging, source, tuning);
}

}  // namespace besra::cuda
