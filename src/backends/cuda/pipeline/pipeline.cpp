#include "backends/cuda/pipeline/pipeline.hpp"

#include <bit>
#include <deque>

#include "backends/cuda/pipeline/batch.hpp"
#include "backends/cuda/pipeline/parts.hpp"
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

/// A stream, with the order of the runs that start on it.
struct Lane {
  Lane(Gpu& gpu, const RunQueue& queue) : stream(queue.stream), order(gpu, queue) {}

  Stream stream;
  RunOrder order;
};

/// What lets one run compute while the next one's images are uploaded.
struct Overlap {
  explicit Overlap(Gpu& gpu)
      : second_lane(gpu, {Stream(gpu.options.performance.value_or(Performance::kNormal))}) {}

  /// Later work on `stream` waits for what is on `earlier` now.
  void follow(const Stream& earlier, const Stream& stream) const {
    event.record(earlier);
    event.hold_back(stream);
  }

  Stream uploads;
  Event event{Event::kUntimed};
  Lane second_lane;
};

/// Some of the images of detect(), on the GPU.
struct RunningPart {
  Batch* batch;
  const Lane* lane;
  std::vector<DeviceImage> images;
  std::span<Detections> results;
};

class CudaPipeline : public DevicePipeline {
 public:
  CudaPipeline(Gpu& gpu, const RunQueue& queue, Staging& staging, const DetectionGraph& source,
               Tuning tuning)
      : gpu_(gpu), staging_(staging), source_(source), lane_(gpu, queue) {
    batch_for(gpu.options.batch.opt, tuning);
  }

  void detect(std::span<const PlacedImage> images, const Selection& selection,
              std::span<Detections> results, StageTimes& times) override {
    const Device::Scope scope(*gpu_.device);
    for (const PlacedImage& image : images) {
      if (image.view.on_device) check_planes(image.view);
    }
    try {
      detect_in_parts(images, selection, results, times);
    } catch (...) {
      // The GPU may still be reading the caller's pixels, or the staged ones.
      driver().cuStreamSynchronize(lane_.stream.handle());
      if (overlap_) {
        driver().cuStreamSynchronize(overlap_->uploads.handle());
        driver().cuStreamSynchronize(overlap_->second_lane.stream.handle());
      }
      throw;
    }
  }

  void enqueue(std::span<const PlacedImage> images, const Selection& selection,
               const DeviceDetections& results, void* stream) override {
    const Device::Scope scope(*gpu_.device);
    check_arrays(results, images.size());
    enqueue_to(results, images, selection, Stream(static_cast<CUstream>(stream)), /*waits=*/false);
  }

  void enqueue_to(const Destination& results, std::span<const PlacedImage> images,
                  const Selection& selection, const Stream& callers, bool waits) override {
    for (const PlacedImage& image : images) {
      require(image.view.on_device, ErrorCode::kInvalidArgument,
              "enqueue() takes only images in the GPU's memory, marked on_device");
      check_planes(image.view);
    }
    in_parts(images, [&](Batch& batch, std::span<const PlacedImage> part, std::size_t first) {
      std::vector<DeviceImage> views;
      for (const PlacedImage& image : part) views.push_back({image});
      const Alarms& alarms = batch.network().alarms();
      if (!batch.network().may_overflow() ||
          (!waits && !gpu_.overflows.wants_check() && alarms.has_been_checked())) {
        const AlarmReport report = alarms.to_flag(gpu_.overflows.flag());
        return lane_.order.add(callers, [&] {
          batch.switch_to_tuned(callers);
          batch.enqueue(views, text_for(source_), selection, from_image(results, first), report,
                        callers);
        });
      }
      const auto run = [&](Batch& runner, std::size_t start, std::size_t count) {
        start_checked(runner, std::span(views).subspan(start, count), selection,
                      from_image(results, first + start), lane_.order, callers);
        lane_.order.finish();
      };
      run(batch, 0, views.size());
      mend(batch, views.size(), run);
    });
  }

 private:
  /// Each part is uploaded while the one before computes. Two parts of one batch compute side by
  /// side, since either alone would leave much of the GPU idle.
  void detect_in_parts(std::span<const PlacedImage> images, const Selection& selection,
                       std::span<Detections> results, StageTimes& times) {
    const bool is_uploaded =
        !std::ranges::all_of(images, &ImageView::on_device, &PlacedImage::view);
    const std::size_t largest = largest_batch(gpu_.options.batch);
    std::deque<Batch>* pair =
        is_uploaded ? pair_for(static_cast<int>(std::min(images.size(), largest))) : nullptr;
    const std::size_t size = pair != nullptr ? pair->front().network().plan().images : largest;
    const std::size_t lanes = pair != nullptr ? pair->size() : 1;
    const bool overlaps = is_uploaded && images.size() > size;
    if (overlaps && !overlap_) overlap_.emplace(gpu_);
    const Stream& uploads = overlaps ? overlap_->uploads : lane_.stream;
    // Images on the device are written by what the first lane waits for.
    if (overlaps) overlap_->follow(lane_.stream, uploads);

    Stopwatch stopwatch;
    std::deque<RunningPart> running;
    for (std::size_t index = 0, first = 0; first < images.size(); ++index, first += size) {
      const std::size_t count = std::min(size, images.size() - first);
      std::vector<DeviceImage> views = staging_.upload(images.subspan(first, count), uploads,
                                                       static_cast<int>(index % (lanes + 1)));
      times.preprocess += stopwatch.lap();
      if (running.size() == lanes) {
        finish(running.front(), selection, stopwatch, times);
        running.pop_front();
      }
      const Lane& lane = index % lanes == 0 ? lane_ : overlap_->second_lane;
      Batch& batch = pair != nullptr ? (*pair)[index % lanes]
                                     : batch_for(static_cast<int>(count), Tuning::kInBackground);
      if (overlaps) overlap_->follow(uploads, lane.stream);
      start_checked(batch, views, selection, {}, lane.order, lane.stream,
                    /*may_switch=*/pair == nullptr);
      running.push_back({&batch, &lane, std::move(views), results.subspan(first, count)});
      times.network += stopwatch.lap();
    }
    for (const RunningPart& part : running) finish(part, selection, stopwatch, times);
  }

  /// Waits for a part and reads its results, running again whatever needs that.
  void finish(const RunningPart& part, const Selection& selection, Stopwatch& stopwatch,
              StageTimes& times) {
    const Lane& lane = *part.lane;
    const auto start = [&](Batch& batch, std::size_t first, std::size_t count) {
      start_checked(batch, std::span(part.images).subspan(first, count), selection, {}, lane.order,
                    lane.stream, /*may_switch=*/false);
    };
    const auto read = [&](Batch& batch, std::size_t first, std::size_t count) {
      for (;; start(batch, first, count)) {
        lane.order.finish();
        times.network += stopwatch.lap();
        if (batch.read(part.results.subspan(first, count), labels(), staging_.workers())) break;
      }
      times.postprocess += stopwatch.lap();
    };
    part.batch->allocate(part.results);
    read(*part.batch, 0, part.images.size());
    mend(*part.batch, part.images.size(), [&](Batch& batch, std::size_t first, std::size_t count) {
      start(batch, first, count);
      read(batch, first, count);
    });
  }

  /// Starts a run whose alarms the host will read. It takes newly tuned kernels if it `may_switch`.
  void start_checked(Batch& batch, std::span<const DeviceImage> images, const Selection& selection,
                     const std::optional<Destination>& results, const RunOrder& order,
                     const Stream& stream, bool may_switch = true) const {
    Alarms& alarms = batch.network().alarms();
    alarms.forget();  // A call that ended in an error may have left some.
    const AlarmReport report = alarms.to_host();
    order.add(stream, [&] {
      if (may_switch) batch.switch_to_tuned(stream);
      batch.enqueue(images, text_for(source_), selection, results, report, stream);
    });
  }

  /// Has run(batch, start, count) do again in FP32 each of `images` that overflowed in `batch`.
  template <class Run>
  void mend(Batch& batch, std::size_t images, const Run& run) {
    const NetworkPlan& plan = batch.network().plan();
    for (const int image : batch.network().alarms().take()) {
      if (image >= images) break;
      if (!surveys_.contains(plan.images)) {
        surveys_.try_emplace(plan.images, gpu_, source_, plan_survey(plan), Tuning::kGuess,
                             lane_.stream);
      }
      Batch& survey = surveys_.at(plan.images);
      run(survey, image, 1);
      learn_from(gpu_, survey.network(), plan, lane_.stream);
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

  /// Drops the plans if an overflow has outdated them.
  void follow_overflows() {
    if (revision_ == gpu_.overflows.revision()) return;
    lane_.order.finish();
    batches_.clear();
    pairs_.clear();
    surveys_.clear();
    revision_ = gpu_.overflows.revision();
    options_ = gpu_.plan_options(1);
  }

  NetworkPlan plan_for(int room) {
    options_.images = room;
    return plan_detection(source_, options_);
  }

  Batch& batch_for(int images, Tuning tuning) {
    follow_overflows();
    const int room = batch_room(gpu_.options.batch, images);
    if (const auto found = batches_.find(room); found != batches_.end()) return found->second;
    return batches_.try_emplace(room, gpu_, source_, plan_for(room), tuning, lane_.stream)
        .first->second;
  }

  /// Two batches with the same kernels for the parts of so many host images, or null to run them
  /// whole.
  std::deque<Batch>* pair_for(int images) {
    follow_overflows();
    const int size = part_size(source_, batch_room(gpu_.options.batch, images), options_.device,
                               options_.allows_half);
    if (size == 0 || lacks_memory_for_parts_) return nullptr;
    std::deque<Batch>& pair = pairs_[size];
    try {
      if (pair.empty())
        pair.emplace_back(gpu_, source_, plan_for(size), Tuning::kInBackground, lane_.stream);
      // Only the first is tuned, and the second takes its choices.
      if (pair.front().switch_to_tuned(lane_.stream) && pair.size() == 2) pair.pop_back();
      if (pair.size() == 1)
        pair.emplace_back(gpu_, source_, plan_for(size), Tuning::kGuess, lane_.stream,
                          &pair.front().network());
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kOutOfMemory) throw;
      pairs_.erase(size);
      lacks_memory_for_parts_ = true;
      return nullptr;
    }
    return &pair;
  }

  Gpu& gpu_;
  Staging& staging_;
  const DetectionGraph& source_;
  int revision_ = gpu_.overflows.revision();
  PlanOptions options_ =
      gpu_.plan_options(1);  ///< Kept, so that batches of one size have one plan.
  std::map<int, Batch> batches_;
  std::map<int, std::deque<Batch>> pairs_;  ///< By the size of a part.
  bool lacks_memory_for_parts_ = false;
  /// By the size of the surveyed batch, on which the graph of its plan depends.
  std::map<int64_t, Batch> surveys_;
  std::optional<Overlap> overlap_;
  Lane lane_;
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
