#include "backends/cuda/pipeline/decoder.hpp"

#include <limits>

namespace besra::cuda {
namespace {

constexpr int kFirstCapacity = 1024;
/// Neighbouring channels that fill a sector of memory.
constexpr int kLanesOfSector = 8;

KernelSource kernel_named(const std::string& name) {
  return {name, fmt::format("#include \"backends/cuda/pipeline/{}.cu\"\n", name), true};
}

CallParameters::Grouping grouping_of(NmsMode mode) {
  if (mode == NmsMode::kNone) return CallParameters::kNoNms;
  return mode == NmsMode::kClass ? CallParameters::kByClass : CallParameters::kAllTogether;
}

}  // namespace

std::vector<KernelSource> decoder_kernels() {
  return {kernel_named("find"), kernel_named("suppress")};
}

Decoder::Decoder(Kernels& kernels, const Decoding& decoding,
                 const std::vector<std::vector<Address>>& outputs, bool doubts_nans,
                 const Stream& stream)
    : decoding_(decoding), room_(std::ssize(outputs)), block_(kernels, thresholds_offset(3)) {
  call_.doubts_nans = doubts_nans;
  if (decoding.on_host) return;
  place_levels();
  const auto zeroed = [&]<class T>(T*& pointer, int64_t count) {
    const DeviceMemory& memory = fixed_memory_.emplace_back(count * sizeof(T));
    stream.fill(memory.address(), 0, memory.size());
    pointer = as_pointer<T>(memory.address());
  };
  const auto uploaded = [&](auto& pointer, const auto& values) {
    const auto bytes = std::as_bytes(std::span(values));
    const DeviceMemory& memory = fixed_memory_.emplace_back(bytes.size());
    stream.upload(memory.address(), bytes);
    pointer = as_pointer<std::remove_reference_t<decltype(*pointer)>>(memory.address());
  };
  std::vector<Address> all_outputs;
  for (const auto& own : outputs) all_outputs.insert(all_outputs.end(), own.begin(), own.end());

  arguments_ = {.call = as_pointer<CallParameters>(block_.address()),
                .images = as_pointer<ImageParameters>(image_parameters()),
                .score_thresholds = as_pointer<float>(block_.address() + thresholds_offset(0)),
                .iou_thresholds = as_pointer<float>(block_.address() + thresholds_offset(1)),
                .class_limits = as_pointer<unsigned>(block_.address() + thresholds_offset(2)),
                .level_count = static_cast<int>(levels_.size()),
                .output_count = static_cast<int>(outputs.front().size()),
                .classes = decoding.classes,
                .boxes = static_cast<unsigned>(boxes_)};
  uploaded(arguments_.levels, levels_);
  uploaded(arguments_.priors, decoding.priors);
  uploaded(arguments_.outputs, all_outputs);
  zeroed(arguments_.outlines, room_ * boxes_);
  zeroed(arguments_.found, room_);
  zeroed(arguments_.counters, room_ * (std::ssize(levels_) + decoding.classes));
  reserve_keys(false, stream);
  reserve_results(kFirstCapacity);
  stream.synchronize();
}

void Decoder::place_levels() {
  for (const Level& level : decoding_.levels) {
    const bool shares = !level.objectness.exists() && level.classes.channel_stride == 1 &&
                        level.class_channels >= kLanesOfSector;
    levels_.push_back({level, static_cast<unsigned>(blocks_), static_cast<unsigned>(boxes_),
                       static_cast<unsigned>(labelled_boxes_), shares ? kLanesOfSector : 1});
    blocks_ += ceil_div(int64_t{level.size()} * levels_.back().lanes, kFindThreads);
    boxes_ += level.size();
    labelled_boxes_ += int64_t{level.size()} * level.class_channels;
  }
  require(labelled_boxes_ <= std::numeric_limits<int>::max(), ErrorCode::kLimitExceeded,
          "the head has {} class scores, which is too many for the GPU", labelled_boxes_);
}

// The block holds the call, the images, and three tables by class.
Address Decoder::image_parameters() const { return block_.address() + sizeof(CallParameters); }

std::size_t Decoder::thresholds_offset(int table) const {
  return sizeof(CallParameters) + room_ * sizeof(ImageParameters) +
         table * sizeof(float) * decoding_.classes;
}

std::vector<Launch> Decoder::launches() const {
  if (decoding_.on_host) return {};
  const std::vector<KernelSource> kernels = decoder_kernels();
  const auto launch = [&](int kernel, Dim3 grid, int threads) {
    return Launch{.kernel = kernels[kernel],
                  .grid = grid,
                  .block = {threads},
                  .arguments = Arguments::of(arguments_),
                  .programmatic = true};
  };
  std::vector<Launch> result;
  if (blocks_ > 0) result.push_back(launch(0, {blocks_, room_}, kFindThreads));
  result.push_back(launch(1, {room_}, kSuppressThreads));
  return result;
}

void Decoder::reserve_keys(bool multi_label, const Stream& stream) {
  const int64_t capacity = multi_label ? labelled_boxes_ : boxes_;
  if (capacity <= static_cast<int64_t>(call_.key_capacity)) return;
  stream.synchronize();  // Queued runs use the old memory.
  const std::size_t places = room_ * capacity;
  keys_ = DeviceMemory(places * (sizeof *call_.keys + sizeof *call_.rivals));
  call_.keys = as_pointer<unsigned long long>(keys_.address());
  call_.rivals = as_pointer<unsigned>(keys_.address() + places * sizeof *call_.keys);
  call_.key_capacity = capacity;
}

void Decoder::reserve_results(int capacity) {
  const std::size_t each = sizeof(Candidate) + extras() * sizeof(float);
  host_results_ = PinnedMemory(room_ * (sizeof(Tally) + capacity * each));
  host_capacity_ = capacity;
}

void Decoder::set_thresholds(const Selection& selection) {
  const std::vector<float> scores = score_thresholds(selection, decoding_.classes);
  std::vector<float> ious(scores.size(), selection.iou);
  std::vector<unsigned> limits(scores.size());
  for (const auto& [id, own] : selection.per_class) {
    if (id < 0 || id >= decoding_.classes) continue;
    ious[id] = own.iou.value_or(selection.iou);
    limits[id] = own.top_k.value_or(0);
  }
  block_.set<float>(thresholds_offset(0), scores);
  block_.set<float>(thresholds_offset(1), ious);
  block_.set<unsigned>(thresholds_offset(2), limits);
  call_.lowest_score = scores.empty() ? 1 : std::ranges::min(scores);
  call_.limits_classes = std::ranges::any_of(limits, [](unsigned limit) { return limit > 0; });
  call_.multi_label = selection.multi_label;
  call_.top_k = selection.top_k;
  call_.top_k_per_level = selection.top_k_per_level;
  call_.grouping = grouping_of(selection.nms);
}

void Decoder::prepare(std::span<const ImageParameters> images, const Selection& selection,
                      const std::optional<DeviceDetections>& results, const AlarmReport& alarms,
                      const Stream& stream) {
  if (!decoding_.on_host) {
    set_thresholds(selection);
    reserve_keys(selection.multi_label, stream);
    call_.alarms = alarms;
    call_.images = static_cast<int>(images.size());
    const DeviceDetections arrays = results.value_or(DeviceDetections{.capacity = host_capacity_});
    call_.capacity = arrays.capacity;
    call_.counts = arrays.counts;
    call_.boxes = arrays.boxes;
    call_.scores = arrays.scores;
    call_.class_ids = arrays.class_ids;
    call_.tallies = as_pointer<Tally>(host_results_.address());
    auto* kept = reinterpret_cast<Candidate*>(call_.tallies + room_);
    call_.kept = results ? nullptr : kept;
    call_.extras = reinterpret_cast<float*>(kept + room_ * host_capacity_);
    wants_more_ = selection.max_detections == 0 || selection.max_detections > call_.capacity;
    call_.most = wants_more_ ? call_.capacity : selection.max_detections;
    block_.set<CallParameters>(0, {&call_, 1});
  }
  // The spare places become all padding, since their pixels may have been freed.
  std::vector<ImageParameters> all(room_);
  std::ranges::copy(images, all.begin());
  block_.set<ImageParameters>(sizeof(CallParameters), all);
  block_.deliver(stream);
}

bool Decoder::grow_if_full() {
  const auto is_full = [&](const Tally& tally) {
    return tally.count == host_capacity_ && tally.truncated != 0;
  };
  if (!wants_more_ || std::none_of(call_.tallies, call_.tallies + call_.images, is_full)) {
    return false;
  }
  reserve_results(static_cast<int>(std::min(int64_t{8} * host_capacity_, labelled_boxes_ + 1)));
  return true;
}

Candidates Decoder::read(int image) const {
  const Candidate* first = call_.kept + int64_t{image} * host_capacity_;
  return {{first, first + call_.tallies[image].count}, call_.tallies[image].truncated != 0};
}

std::span<const float> Decoder::read_extras(int image) const {
  const std::size_t each = static_cast<std::size_t>(host_capacity_) * extras();
  return {call_.extras + image * each, each};
}

}  // namespace besra::cuda
