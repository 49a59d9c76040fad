#include "backends/cuda/pipeline/decoder.hpp"

#include <limits>

#include "backends/cuda/pipeline/finishing.hpp"

namespace besra::cuda {
namespace {

constexpr int kRescoreBlocks = 64;

CallParameters::Grouping grouping_of(const Selection& selection) {
  if (selection.nms == NmsMode::kNone || selection.matrix) return CallParameters::kNoNms;
  return selection.nms == NmsMode::kClass ? CallParameters::kByClass : CallParameters::kAllTogether;
}

void set_results(CallParameters& call, const Selection& selection, const FindingTable& results) {
  call.capacity = results.capacity;
  call.tallies = results.tallies;
  call.findings = results.findings;
  call.wants_more = selection.max_detections == 0 || selection.max_detections > call.capacity;
  call.most = call.wants_more ? call.capacity : selection.max_detections;
}

void plan_search(PlacedLevel& placed, int64_t block_scores,
                 const std::vector<std::vector<Address>>& outputs) {
  constexpr int kFloatsOfSector = 8;
  const Level& level = placed.level;
  const Field& field = level.classes;
  const int channels = level.class_channels;
  placed.block_boxes = kFindThreads;
  placed.team = 1;
  // Where a box's classes lie apart, neighbouring threads had better take neighbouring boxes.
  if (field.channel_stride != 1 || channels < kFloatsOfSector) return;
  placed.team = channels <= 256 ? kFloatsOfSector : level.size() > 1 ? 32 : kFindThreads;
  if (level.objectness.exists()) return;
  placed.block_boxes =
      static_cast<int>(std::clamp<int64_t>(block_scores / channels, 1, kFindThreads));
  const bool is_aligned =
      (field.offset | field.anchor_stride | field.cell_stride | channels) % 4 == 0 &&
      std::ranges::all_of(outputs, [&](const auto& own) { return own[field.output] % 16 == 0; });
  placed.load_width = is_aligned ? 4 : 1;
}

}  // namespace

Decoder::Decoder(Kernels& kernels, const Decoding& decoding,
                 const std::vector<std::vector<Address>>& outputs, bool doubts_nans,
                 const Stream& stream)
    : kernels_(kernels), decoding_(decoding), room_(std::ssize(outputs)) {
  call_.doubts_nans = doubts_nans;
  place_levels(outputs);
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
  std::vector<CalibrationCurve> curves;
  for (int id = 0; decoding.calibration && id < decoding.classes; ++id) {
    curves.push_back(curve_of(*decoding.calibration, id));
  }

  arguments_ = {.level_count = static_cast<int>(levels_.size()),
                .output_count = static_cast<int>(outputs.front().size()),
                .classes = decoding.classes,
                .boxes = static_cast<unsigned>(boxes_)};
  uploaded(arguments_.levels, levels_);
  uploaded(arguments_.priors, decoding.priors);
  uploaded(arguments_.outputs, all_outputs);
  uploaded(curves_, curves);
  zeroed(arguments_.outlines, room_ * boxes_);
  zeroed(arguments_.found, room_);
  zeroed(arguments_.listed, room_ * boxes_);
  zeroed(arguments_.listed_counts, room_);
  zeroed(arguments_.bad_boxes, room_);
  zeroed(arguments_.spare_keys, room_);
  zeroed(arguments_.counters, room_ * (std::ssize(levels_) + decoding.classes));
  reserve_passes(1);
  reserve_keys(false, stream);
  stream.synchronize();
}

void Decoder::place_levels(const std::vector<std::vector<Address>>& outputs) {
  int64_t scores = 0;
  for (const Level& level : decoding_.levels)
    scores += int64_t{level.size()} * level.class_channels;
  // Enough blocks to fill the GPU, but none so small that its start outweighs its loads.
  const int64_t block_scores = std::clamp<int64_t>(
      room_ * scores / (Device::current().info().resident_threads() / kFindThreads), 4096, 24576);
  for (const Level& level : decoding_.levels) {
    levels_.push_back({level, static_cast<unsigned>(blocks_), static_cast<unsigned>(boxes_),
                       static_cast<unsigned>(labelled_boxes_)});
    plan_search(levels_.back(), block_scores, outputs);
    blocks_ += ceil_div(level.size(), levels_.back().block_boxes);
    boxes_ += level.size();
    labelled_boxes_ += int64_t{level.size()} * level.class_channels;
  }
  require(labelled_boxes_ <= std::numeric_limits<int>::max(), ErrorCode::kLimitExceeded,
          "the head has {} class scores, which is too many for the GPU", labelled_boxes_);
}

// A pass's block holds the call, the images, and three tables by class. Only the first's images are
// filled in.
Address Decoder::image_parameters() const {
  return passes_.front().block.address() + sizeof(CallParameters);
}

std::size_t Decoder::thresholds_offset(int table) const {
  return sizeof(CallParameters) + room_ * sizeof(ImageParameters) +
         table * sizeof(float) * decoding_.classes;
}

void Decoder::reserve_passes(std::size_t count) {
  while (passes_.size() < count) {
    passes_.push_back({ParameterBlock(kernels_, thresholds_offset(3)), arguments_});
    const Address block = passes_.back().block.address();
    DecoderArguments& arguments = passes_.back().arguments;
    arguments.call = as_pointer<CallParameters>(block);
    arguments.images = as_pointer<ImageParameters>(image_parameters());
    arguments.score_thresholds = as_pointer<float>(block + thresholds_offset(0));
    arguments.iou_thresholds = as_pointer<float>(block + thresholds_offset(1));
    arguments.class_limits = as_pointer<unsigned>(block + thresholds_offset(2));
  }
}

std::vector<Launch> Decoder::search_launches() const {
  if (blocks_ == 0) return {};
  return {pipeline_launch("find", {blocks_, room_}, kFindThreads, arguments())};
}

std::vector<Launch> Decoder::selection_launches(const Selection& selection) {
  const std::vector<SelectionPass> wanted = selection_passes(decoding_, selection);
  reserve_passes(wanted.size());
  std::vector<Launch> result;
  if (boxes_ > 0 && levels_.front().level.boxes.exists()) {
    const int64_t blocks =
        blocks_for(ceil_div(4 * boxes_, kDecodeThreads), 2 * room_, kDecodeThreads);
    result.push_back(pipeline_launch("decode_boxes", {blocks, room_}, kDecodeThreads, arguments()));
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    result.push_back(pipeline_launch("suppress", {room_}, kSuppressThreads, passes_[i].arguments));
    const auto rescore = [&](const std::string& name) {
      const RescoreArguments arguments{passes_[i].arguments.call, passes_[i + 1].arguments,
                                       curves_};
      result.push_back(pipeline_launch(name, {kRescoreBlocks, room_}, kRescoreThreads, arguments));
    };
    if (wanted[i].rescoring == SelectionPass::kCalibration) rescore("calibrate");
    if (wanted[i].rescoring == SelectionPass::kMatrixNms) {
      rescore("matrix_overlaps");
      rescore("matrix_decay");
    }
  }
  return result;
}

void Decoder::reserve_keys(bool multi_label, const Stream& stream) {
  const int64_t capacity = multi_label ? labelled_boxes_ : boxes_;
  if (capacity <= static_cast<int64_t>(call_.key_capacity)) return;
  stream.synchronize();  // Queued runs use the old memory.
  const std::size_t places = room_ * capacity;
  keys_ = DeviceMemory(places * (sizeof *call_.keys + sizeof *call_.suppressors));
  call_.keys = as_pointer<unsigned long long>(keys_.address());
  call_.suppressors = as_pointer<unsigned>(keys_.address() + places * sizeof *call_.keys);
  call_.key_capacity = capacity;
}

void Decoder::set_selection(Pass& pass, const SelectionPass& wanted) const {
  const Selection& selection = wanted.selection;
  const std::vector<float> scores = score_thresholds(selection, decoding_.classes);
  std::vector<float> ious(scores.size(), selection.iou);
  std::vector<unsigned> limits(scores.size());
  for (const auto& [id, own] : selection.per_class) {
    if (id < 0 || id >= decoding_.classes) continue;
    ious[id] = own.iou.value_or(selection.iou);
    limits[id] = own.top_k.value_or(0);
  }
  pass.block.set<float>(thresholds_offset(0), scores);
  pass.block.set<float>(thresholds_offset(1), ious);
  pass.block.set<unsigned>(thresholds_offset(2), limits);
  CallParameters& call = pass.call;
  call.lowest_score = scores.empty() ? 1 : std::ranges::min(scores);
  call.lowest_iou = ious.empty() ? 0 : std::ranges::min(ious);
  call.limits_classes = std::ranges::any_of(limits, [](unsigned limit) { return limit > 0; });
  call.multi_label = selection.multi_label;
  call.top_k = selection.top_k;
  call.top_k_per_level = selection.top_k_per_level;
  call.grouping = grouping_of(selection);
  call.is_last = wanted.rescoring == SelectionPass::kNone;
  if (wanted.rescoring == SelectionPass::kMatrixNms) {
    call.decays_by_class = selection.nms == NmsMode::kClass;
    call.decay = {selection.matrix->gaussian, selection.matrix->sigma};
  }
}

// A pass that another follows has room on the device for all that it may keep.
void Decoder::set_handover(Pass& pass, const Selection& selection, const Stream& stream) const {
  const int64_t candidates = selection.multi_label ? labelled_boxes_ : boxes_;
  int64_t most = 0;
  for (int id = 0; id < decoding_.classes; ++id) {
    const int limit = selection.thresholds_of(id).top_k.value_or(0);
    most += limit > 0 ? limit : candidates;
  }
  most = std::min(most, candidates);
  if (selection.max_detections > 0) most = std::min<int64_t>(most, selection.max_detections);
  const std::size_t bytes = room_ * (sizeof(Tally) + most * sizeof(Candidate));
  if (bytes > pass.kept.size()) {
    if (pass.kept.size() > 0) stream.synchronize();  // Queued runs use the old memory.
    pass.kept = DeviceMemory(bytes);
  }
  CallParameters& call = pass.call;
  call.most = call.capacity = static_cast<int>(most);
  call.tallies = as_pointer<Tally>(pass.kept.address());
  call.kept = as_pointer<Candidate>(pass.kept.address() + room_ * sizeof(Tally));
}

void Decoder::prepare(std::span<const ImageParameters> images, const Selection& selection,
                      const FindingTable& results, const AlarmReport& alarms,
                      const Stream& stream) {
  const std::vector<SelectionPass> wanted = selection_passes(decoding_, selection);
  reserve_passes(wanted.size());
  reserve_keys(selection.multi_label, stream);
  call_.alarms = alarms;
  call_.images = static_cast<int>(images.size());
  // The spare places become all padding, since their pixels may have been freed.
  std::vector<ImageParameters> all(room_);
  std::ranges::copy(images, all.begin());
  passes_.front().block.set<ImageParameters>(sizeof(CallParameters), all);

  for (std::size_t i = 0; i < wanted.size(); ++i) {
    Pass& pass = passes_[i];
    pass.call = call_;
    if (i > 0) pass.call.earlier_tallies = passes_[i - 1].call.tallies;
    set_selection(pass, wanted[i]);
    if (pass.call.is_last) {
      set_results(pass.call, wanted[i].selection, results);
    } else {
      set_handover(pass, wanted[i].selection, stream);
    }
    pass.block.set<CallParameters>(0, {&pass.call, 1});
    pass.block.deliver(stream);
  }
}

}  // namespace besra::cuda
