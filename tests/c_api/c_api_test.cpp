#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "besra/besra.h"
#include "support/cell_detector.hpp"

namespace besra {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

#define ASSERT_OK(call) ASSERT_EQ(call, BESRA_OK) << besra_last_error()
#define EXPECT_FAILS(call, status, words) \
  EXPECT_EQ(call, status);                \
  EXPECT_THAT(besra_last_error(), HasSubstr(words))

template <class T, void (*Destroy)(T*)>
class Owned {
 public:
  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { Destroy(pointer_); }
  operator T*() const { return pointer_; }
  T* operator->() const { return pointer_; }
  T** place() {
    Destroy(std::exchange(pointer_, nullptr));
    return &pointer_;
  }

 private:
  T* pointer_ = nullptr;
};
#define OWNED(kind) Owned<besra_##kind, besra_##kind##_destroy>

std::vector<std::string> summary(const besra_detections* found) {
  std::vector<std::string> lines;
  for (const besra_detection* d : std::span(found->items, found->count)) {
    lines.push_back(fmt::format("{} {:.0f}", d->label, fmt::join(d->box, " ")));
  }
  return lines;
}

TEST(CApiVideo, WritesReadsAndTracks) {
  const test::TempFolder folder;
  const std::string path = folder / "a.mp4";
  Image picture(96, 64);
  test::paint_cell(picture, 0, 0, 0);
  const besra_frame pixels{
      .struct_size = sizeof pixels, .width = 96, .height = 64, .planes = {picture.pixels().data()}};
  OWNED(image) image;
  ASSERT_OK(besra_image_from_frame(&pixels, image.place()));
  OWNED(video_writer) writer;
  ASSERT_OK(besra_video_writer_create(path.c_str(), writer.place()));
  for (int i = 0; i < 4; ++i) ASSERT_OK(besra_video_writer_write(writer, image, i / 4.0));
  ASSERT_OK(besra_video_writer_finish(writer));

  OWNED(model) model;
  ASSERT_OK(besra_model_from_path(test::write_cell_detector(folder).c_str(), model.place()));
  OWNED(detector) detector;
  ASSERT_OK(besra_detector_create(model, nullptr, detector.place()));
  OWNED(options) options;
  ASSERT_OK(besra_options_create(options.place()));
  ASSERT_OK(besra_options_set(options, "every", "2"));
  OWNED(video_reader) reader;
  const char* source = path.c_str();
  ASSERT_OK(besra_video_reader_create(&source, 1, options, reader.place()));
  OWNED(tracker) tracker;
  EXPECT_FAILS(besra_tracker_create(options, tracker.place()), BESRA_INVALID_ARGUMENT,
               "reading video");
  ASSERT_OK(besra_tracker_create(nullptr, tracker.place()));

  OWNED(video_frame) frame;
  size_t count = 0;
  for (const int index : {0, 2}) {
    ASSERT_OK(besra_video_reader_read(reader, -1, frame.place(), 1, &count));
    ASSERT_EQ(count, 1);
    EXPECT_EQ(frame->index, index);
    OWNED(detections) found;
    OWNED(detections) tracked;
    ASSERT_OK(besra_detector_detect(detector, frame->frame, 1, nullptr, found.place()));
    ASSERT_OK(besra_tracker_update(tracker, found, frame->time, tracked.place()));
    ASSERT_THAT(summary(tracked), ElementsAre("red 0 0 32 32"));
    EXPECT_EQ(tracked->items[0]->track_id, 1);
  }
  ASSERT_OK(besra_video_reader_read(reader, -1, frame.place(), 1, &count));
  EXPECT_EQ(count, 0);
  besra_video_status status{sizeof status};
  ASSERT_OK(besra_video_reader_get_status(reader, 0, &status));
  EXPECT_TRUE(status.ended && besra_video_reader_ended(reader));

  int32_t streams = 0;
  ASSERT_OK(besra_video_count_streams(source, nullptr, &streams));
  EXPECT_EQ(streams, 1);
  ASSERT_OK(besra_options_set(options, "source-name", "door"));
  ASSERT_OK(besra_options_set(options, "stream", "1"));
  OWNED(video_reader) second;
  ASSERT_OK(besra_video_reader_create(&source, 1, options, second.place()));
  EXPECT_FAILS(besra_video_reader_read(second, -1, frame.place(), 1, &count),
               BESRA_INVALID_ARGUMENT, "door, stream 1: has no video stream 1");
}

std::vector<float> floats_of(const besra_tensor* tensor) {
  const auto* first = static_cast<const float*>(besra_tensor_data(tensor));
  return {first, first + besra_tensor_byte_size(tensor) / sizeof(float)};
}

const auto kBothCells = ElementsAre("red 200 200 300 400", "green 0 0 100 200");

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    test::paint_cell(picture_, 2, 1, 0);
    test::paint_cell(picture_, 0, 0, 1, 160);
    ASSERT_OK(besra_model_from_path(test::write_cell_detector(folder_).c_str(), model_.place()));
    ASSERT_OK(besra_detector_create(model_, nullptr, detector_.place()));
    ASSERT_OK(besra_options_create(options_.place()));
  }

  std::vector<std::string> detect(const besra_frame& frame,
                                  const besra_options* options = nullptr) {
    OWNED(detections) found;
    if (besra_detector_detect(detector_, &frame, 1, options, found.place())) {
      return {besra_last_error()};
    }
    return summary(found);
  }

  /// y = LeakyRelu(x + [1, 2], alpha = 0.5), transposed.
  void build_small_network() {
    OWNED(builder) builder;
    OWNED(tensor) bias;
    float values[] = {1, 2};
    besra_tensor_info type = pair_;
    ASSERT_OK(besra_builder_create(17, builder.place()));
    ASSERT_OK(besra_builder_add_input(builder, &type));
    ASSERT_OK(besra_tensor_borrow(&type, values, bias.place()));
    ASSERT_OK(besra_builder_add_weight(builder, "b", bias));
    const char* names[] = {"x", "b", "sum", "leaky", "y"};
    const float alpha = 0.5F;
    const int64_t order[] = {1, 0};
    const besra_attribute slope{.struct_size = sizeof slope, .name = "alpha", .floats = &alpha};
    const besra_attribute perm{
        .struct_size = sizeof perm, .name = "perm", .ints = order, .is_list = 1, .count = 2};
    ASSERT_OK(besra_builder_add_node(builder, "Add", names, 2, names + 2, 1, nullptr, 0));
    ASSERT_OK(besra_builder_add_node(builder, "LeakyRelu", names + 2, 1, names + 3, 1, &slope, 1));
    ASSERT_OK(besra_builder_add_node(builder, "Transpose", names + 3, 1, names + 4, 1, &perm, 1));
    type.name = "y";
    type.shape = kExtents + 1;
    ASSERT_OK(besra_builder_add_output(builder, &type));
    ASSERT_OK(besra_builder_build(builder, model_.place()));
  }

  static constexpr int64_t kExtents[] = {1, 2, 1};
  const besra_tensor_info pair_{sizeof pair_, "x", BESRA_F32, 2, kExtents};
  test::TempFolder folder_;
  Image picture_{300, 400};
  besra_frame frame_{.struct_size = sizeof frame_,
                     .width = 300,
                     .height = 400,
                     .planes = {picture_.pixels().data()}};
  OWNED(model) model_;
  OWNED(detector) detector_;
  OWNED(options) options_;
};

TEST_F(CApi, DetectsWithOptionsForEachCall) {
  EXPECT_THAT(detect(frame_), kBothCells);
  ASSERT_OK(besra_options_set(options_, "classes", "1"));
  EXPECT_THAT(detect(frame_, options_), ElementsAre("green 0 0 100 200"));

  besra_statistics statistics{.struct_size = sizeof statistics};
  ASSERT_OK(besra_detector_get_statistics(detector_, &statistics));
  EXPECT_GT(statistics.calls, 0);
  EXPECT_GT(statistics.total.mean, 0);
  ASSERT_OK(besra_detector_reset_statistics(detector_));
  ASSERT_OK(besra_detector_release_buffers(detector_));
  ASSERT_OK(besra_detector_get_statistics(detector_, &statistics));
  EXPECT_EQ(statistics.calls, 0);

  OWNED(detector) clone;
  OWNED(model_info) info;
  ASSERT_OK(besra_detector_clone(detector_, clone.place()));
  ASSERT_OK(besra_detector_get_info(clone, info.place()));
  EXPECT_EQ(info->input_width, 96);
  ASSERT_EQ(info->label_count, 2);
  EXPECT_STREQ(info->labels[1], "green");
}

TEST_F(CApi, PaddedAndBottomUpRowsGiveWhatPackedOnesDo) {
  constexpr int kPitch = 1000;
  std::vector<uint8_t> padded(kPitch * 400, 255);
  for (const int direction : {1, -1}) {
    besra_frame frame = frame_;
    uint8_t* top = &padded[direction > 0 ? 0 : kPitch * 399];
    for (int y = 0; y < 400; ++y) {
      std::memcpy(top + y * direction * kPitch, &picture_.pixels()[y * 900], 900);
    }
    frame.planes[0] = top;
    frame.pitches[0] = direction * kPitch;
    EXPECT_THAT(detect(frame), kBothCells);
  }
}

TEST_F(CApi, AFrameHasItsOwnCropAndPreprocessing) {
  ASSERT_OK(besra_options_set(options_, "color", "bgr"));
  frame_.preprocess = options_;
  frame_.crop = {0, 0, 150, 200};
  EXPECT_THAT(detect(frame_), testing::AllOf(testing::Not(testing::IsEmpty()),
                                             testing::Each(testing::StartsWith("green"))));
  frame_.crop = {};
  EXPECT_THAT(detect(frame_), ElementsAre("green 0 0 100 200"));
}

TEST_F(CApi, StructsFromALaterHeaderWorkUntilTheySetALaterField) {
  struct Later {
    besra_frame frame;
    int64_t later;
  } frames[2] = {{frame_}, {frame_}};
  for (Later& each : frames) each.frame.struct_size = sizeof each;
  besra_detections* found[2];
  ASSERT_OK(besra_detector_detect(detector_, &frames[0].frame, 2, nullptr, found));
  for (besra_detections* each : found) {
    EXPECT_THAT(summary(each), kBothCells);
    besra_detections_destroy(each);
  }
  frames[1].later = 1;
  EXPECT_FAILS(besra_detector_detect(detector_, &frames[0].frame, 2, nullptr, found),
               BESRA_UNSUPPORTED, "does not have");
  EXPECT_THAT(found, ElementsAre(nullptr, nullptr));
}

TEST_F(CApi, ResultsFromTheFirstHeaderEndBeforeTheNewerArrays) {
  int32_t ints[1];
  float floats[5];
  besra_device_detections results{sizeof results, 1, ints, floats, floats, ints, nullptr, floats};
  EXPECT_FAILS(besra_detector_enqueue(detector_, &frame_, 1, nullptr, &results, nullptr),
               BESRA_INVALID_ARGUMENT, "rotated boxes");
  results.struct_size = offsetof(besra_device_detections, truncated);
  EXPECT_FAILS(besra_detector_enqueue(detector_, &frame_, 1, nullptr, &results, nullptr),
               BESRA_INVALID_ARGUMENT, "needs a GPU");
  results.struct_size -= sizeof(void*);
  EXPECT_FAILS(besra_detector_enqueue(detector_, &frame_, 1, nullptr, &results, nullptr),
               BESRA_INVALID_ARGUMENT, "struct_size");
}

TEST_F(CApi, ThresholdsGivenAtLoadAreTheDefaultsOfCalls) {
  ASSERT_OK(besra_options_set(options_, "classes", "1"));
  ASSERT_OK(besra_detector_create(model_, options_, detector_.place()));
  EXPECT_THAT(detect(frame_), ElementsAre("green 0 0 100 200"));
  ASSERT_OK(besra_options_set(options_, "classes", "all"));
  EXPECT_THAT(detect(frame_, options_), kBothCells);
}

TEST_F(CApi, MistakesGiveAStatusAndAMessage) {
  constexpr besra_status kWrong = BESRA_INVALID_ARGUMENT;
  OWNED(detections) found;
  EXPECT_FAILS(besra_detector_detect(nullptr, &frame_, 1, nullptr, found.place()), kWrong,
               "`detector` is null");
  EXPECT_FAILS(besra_detector_detect(detector_, &frame_, 1, nullptr, nullptr), kWrong, "results");
  EXPECT_FAILS(besra_options_set(options_, "scroe", "1"), kWrong, "'scroe': there is no such");
  EXPECT_FAILS(besra_options_set(options_, "score", "2"), kWrong, "from 0 to 1");
  EXPECT_FAILS(besra_options_set_key(options_, "", 0), kWrong, "empty");
  ASSERT_OK(besra_options_set(options_, "threads", "1"));
  EXPECT_THAT(detect(frame_, options_), ElementsAre(HasSubstr("'threads' has no use here")));
  EXPECT_THAT(detect({.width = 1, .height = 1}), ElementsAre(HasSubstr("struct_size of 0")));
  frame_.format = 99;
  EXPECT_THAT(detect(frame_), ElementsAre(HasSubstr("not a pixel format")));

  ASSERT_OK(besra_model_from_path("missing.onnx", model_.place()));
  EXPECT_FAILS(besra_detector_create(model_, nullptr, detector_.place()), BESRA_IO, "missing.onnx");
  EXPECT_TRUE(detector_ == nullptr);
}

TEST_F(CApi, ImagesAreDrawnOnWrittenAndDecoded) {
  OWNED(image) image;
  OWNED(detections) found;
  const fs::path path = folder_ / "cells.png";
  ASSERT_OK(besra_image_from_frame(&frame_, image.place()));
  ASSERT_OK(besra_image_write(image, path.c_str()));
  const Bytes file = map_file(path);
  const void* content = file.span.data();
  const size_t size = file.size();
  ASSERT_OK(besra_detector_detect_encoded(detector_, &content, &size, 1, nullptr, found.place()));
  EXPECT_THAT(summary(found), kBothCells);

  ASSERT_OK(besra_image_decode(content, size, image.place()));
  const std::span pixels(besra_image_frame(image)->planes[0], picture_.pixels().size());
  EXPECT_TRUE(std::ranges::equal(pixels, picture_.pixels()));
  besra_detections some = *found;
  some.count = 0;
  ASSERT_OK(besra_image_draw(image, &some));
  EXPECT_TRUE(std::ranges::equal(pixels, picture_.pixels()));
  some.count = 1;
  ASSERT_OK(besra_image_draw(image, &some));
  EXPECT_FALSE(std::ranges::equal(pixels, picture_.pixels()));
}

TEST_F(CApi, AReaderGivesEveryPageByItsLevels) {
  const std::string file = "P2 1 1 4095 100\nP2 1 1 4095 400\n";
  OWNED(options) options;
  OWNED(image_reader) reader;
  OWNED(image) page;
  ASSERT_OK(besra_options_create(options.place()));
  ASSERT_OK(besra_options_set(options, "levels", "0,500"));
  ASSERT_OK(besra_image_reader_from_memory(file.data(), file.size(), options, reader.place()));
  for (const int level : {51, 204}) {
    ASSERT_OK(besra_image_reader_next(reader, page.place()));
    EXPECT_EQ(besra_image_frame(page)->planes[0][0], level);
  }
  ASSERT_OK(besra_image_reader_next(reader, page.place()));
  EXPECT_EQ(besra_image_frame(page), nullptr);
  ASSERT_OK(
      besra_image_reader_from_path(folder_.write("a", file).c_str(), nullptr, reader.place()));
  EXPECT_EQ(besra_image_reader_page_count(reader), 2);
}

TEST_F(CApi, AnEncryptedEngineIsBuiltAndOpenedInMemory) {
  const std::string key("0123456789\0abcdef", 17);
  OWNED(tensor) engine;
  ASSERT_OK(besra_options_set_key(options_, key.data(), key.size()));
  ASSERT_OK(besra_options_set(options_, "score", "0.9"));
  ASSERT_OK(besra_build_engine(model_, options_, engine.place()));
  ASSERT_OK(besra_model_from_memory(besra_tensor_data(engine), besra_tensor_byte_size(engine),
                                    nullptr, 0, nullptr, model_.place()));
  OWNED(compatibility) compatibility;
  ASSERT_OK(besra_check_compatibility(model_, nullptr, compatibility.place()));
  EXPECT_FALSE(compatibility->runs);
  EXPECT_THAT(compatibility->reason, HasSubstr("key"));

  ASSERT_OK(besra_options_create(options_.place()));
  ASSERT_OK(besra_options_set_key(options_, key.data(), key.size()));
  ASSERT_OK(besra_detector_create(model_, options_, detector_.place()));
  EXPECT_THAT(detect(frame_), ElementsAre("red 200 200 300 400"));
}

TEST_F(CApi, AnEngineFileKeepsAnInputsCrop) {
  const fs::path path = folder_ / "cells.besra";
  OWNED(session) session;
  OWNED(model_info) info;
  ASSERT_OK(besra_session_create(model_, nullptr, session.place()));
  ASSERT_OK(besra_session_get_info(session, info.place()));
  const besra_rect crop{0, 0, 150, 200};
  ASSERT_OK(besra_options_set_input(options_, info->inputs[0]->name, &crop, nullptr));
  ASSERT_OK(besra_write_engine(path.c_str(), model_, options_));
  ASSERT_OK(besra_model_from_path(path.c_str(), model_.place()));
  ASSERT_OK(besra_detector_create(model_, nullptr, detector_.place()));
  EXPECT_THAT(detect(frame_), testing::AllOf(testing::Not(testing::IsEmpty()),
                                             testing::Each(testing::StartsWith("green"))));
}

TEST_F(CApi, MessagesReachTheCallback) {
  std::string messages;
  const besra_log_callback append = [](int32_t, const char* message, void* user) {
    *static_cast<std::string*>(user) += message;
  };
  folder_.write("cells.names", "red\ngreen\nblue\n");
  ASSERT_OK(besra_set_log_callback(append, &messages));
  EXPECT_EQ(besra_detector_create(model_, options_, detector_.place()), BESRA_OK);
  ASSERT_OK(besra_set_log_callback(nullptr, nullptr));
  EXPECT_THAT(messages, HasSubstr("classes"));
}

TEST_F(CApi, ASessionsCloneCountsItsOwnRuns) {
  ASSERT_NO_FATAL_FAILURE(build_small_network());
  OWNED(session) session;
  OWNED(session) clone;
  OWNED(tensor) zeros;
  OWNED(tensor) y;
  ASSERT_OK(besra_session_create(model_, nullptr, session.place()));
  ASSERT_OK(besra_session_clone(session, clone.place()));
  ASSERT_OK(besra_tensor_create(&pair_, zeros.place()));
  const besra_input input{.struct_size = sizeof input, .tensor = zeros};
  const auto calls = [](const besra_session* of) {
    besra_statistics statistics{.struct_size = sizeof statistics};
    return besra_session_get_statistics(of, &statistics) == BESRA_OK ? statistics.calls : -1;
  };
  ASSERT_OK(besra_session_release_buffers(clone));
  for (int run = 0; run < 3; ++run) ASSERT_OK(besra_session_run(clone, &input, 1, y.place(), 1));
  EXPECT_THAT(floats_of(y), ElementsAre(1, 2));
  EXPECT_GT(calls(clone), 0);
  EXPECT_EQ(calls(session), 0);
  ASSERT_OK(besra_session_reset_statistics(clone));
  EXPECT_EQ(calls(clone), 0);

  besra_tensor* const tensors[] = {zeros, y};
  EXPECT_NE(besra_session_enqueue(clone, tensors, 1, tensors + 1, 1, nullptr), BESRA_OK);
  EXPECT_THAT(besra_last_error(), HasSubstr("GPU"));
}

TEST_F(CApi, ASessionRunsABuiltModelIntoBoundOutputs) {
  ASSERT_NO_FATAL_FAILURE(build_small_network());
  OWNED(session) session;
  OWNED(model_info) info;
  ASSERT_OK(besra_session_create(model_, nullptr, session.place()));
  ASSERT_OK(besra_session_get_info(session, info.place()));
  ASSERT_EQ(info->output_count, 1);
  EXPECT_STREQ(info->outputs[0]->name, "y");

  const int descriptor = memfd_create("input", 0);
  const float x[] = {-5, 1};
  ASSERT_EQ(write(descriptor, x, sizeof x), sizeof x);
  OWNED(tensor) mapped;
  ASSERT_OK(besra_tensor_map(info->inputs[0], descriptor, 0, mapped.place()));
  close(descriptor);

  OWNED(tensor) locked;
  EXPECT_EQ(besra_tensor_pinned(info->inputs[0], "gpu", locked.place()), BESRA_INVALID_ARGUMENT);
  ASSERT_OK(besra_tensor_pinned(info->inputs[0], "cpu", locked.place()));
  EXPECT_THAT(floats_of(locked), ElementsAre(0, 0));

  const besra_input input{.struct_size = sizeof input, .tensor = mapped};
  OWNED(tensor) made;
  ASSERT_OK(besra_session_run(session, &input, 1, made.place(), 1));
  EXPECT_THAT(floats_of(made), ElementsAre(-2, 3));
  EXPECT_EQ(besra_tensor_get_info(made)->shape[0], 2);

  float y[2] = {};
  OWNED(tensor) bound;
  besra_tensor** place = bound.place();
  ASSERT_OK(besra_tensor_borrow(info->outputs[0], y, place));
  ASSERT_OK(besra_session_run(session, &input, 1, place, 1));
  EXPECT_THAT(y, ElementsAre(-2, 3));
  EXPECT_FAILS(besra_session_run(session, &input, 1, place, 0), BESRA_INVALID_ARGUMENT, "outputs");

  OWNED(tensor) integers;
  ASSERT_OK(besra_tensor_copy(made, BESRA_I32, integers.place()));
  EXPECT_EQ(static_cast<const int32_t*>(besra_tensor_data(integers))[0], -2);
}

TEST_F(CApi, EachOfAManagersTasksEndsInOneEvent) {
  using Events = std::map<uint64_t, std::string>;
  const besra_listener note = [](const besra_event* event, void* user) {
    std::string& text = (*static_cast<Events*>(user))[event->stamp];
    text += fmt::format("{} {} {}", event->kind, event->status, event->detections->count);
    if (event->output_count > 0) text += fmt::format(" {}", floats_of(event->outputs[0]));
  };
  Events events;
  Events own_events;
  const besra_task task{.struct_size = sizeof task, .on_end = note, .user = &own_events};
  uint64_t stamps[5];
  OWNED(manager) manager;
  ASSERT_OK(besra_manager_create(note, &events, nullptr, manager.place()));
  ASSERT_OK(besra_manager_load_async(manager, "cells", model_, nullptr, nullptr, &stamps[0]));
  ASSERT_OK(besra_manager_detect_async(manager, "cells", &frame_, nullptr, &task, &stamps[1]));
  const besra_frame empty{.struct_size = sizeof empty};
  ASSERT_OK(besra_manager_detect_async(manager, "cells", &empty, nullptr, nullptr, &stamps[2]));
  OWNED(detections) found;
  ASSERT_OK(besra_manager_detect(manager, "cells", &frame_, nullptr, 0, found.place()));
  EXPECT_THAT(summary(found), kBothCells);

  ASSERT_NO_FATAL_FAILURE(build_small_network());
  OWNED(tensor) zeros;
  OWNED(tensor) y;
  ASSERT_OK(besra_tensor_create(&pair_, zeros.place()));
  const besra_input input{.struct_size = sizeof input, .tensor = zeros};
  ASSERT_OK(besra_manager_load(manager, "small", model_, nullptr));
  ASSERT_OK(besra_manager_run_async(manager, "small", &input, 1, nullptr, 0, nullptr, &stamps[3]));
  ASSERT_OK(besra_manager_run(manager, "small", &input, 1, y.place(), 1, 0));
  EXPECT_THAT(floats_of(y), ElementsAre(1, 2));

  OWNED(model_info) info;
  ASSERT_OK(besra_manager_get_info(manager, "small", info.place()));
  EXPECT_EQ(info->input_count, 1);
  ASSERT_OK(besra_manager_unload_async(manager, "small", nullptr, &stamps[4]));
  std::string names;
  const auto append = [](const char* name, void* user) {
    *static_cast<std::string*>(user) += name;
  };
  ASSERT_OK(besra_manager_list(manager, append, &names));
  EXPECT_EQ(names, "cells");
  int32_t cancelled = 1;
  ASSERT_OK(besra_manager_cancel(manager, stamps[0], &cancelled));
  EXPECT_FALSE(cancelled);
  ASSERT_OK(besra_manager_unload(manager, "cells"));
  EXPECT_FAILS(besra_manager_get_info(manager, "cells", info.place()), BESRA_INVALID_ARGUMENT,
               "cells");

  manager.place();
  EXPECT_EQ(events, (Events{{stamps[0], "0 0 0"},
                            {stamps[1], "1 0 2"},
                            {stamps[2], "4 1 0"},
                            {stamps[3], "1 0 0 [1, 2]"},
                            {stamps[4], "2 0 0"}}));
  EXPECT_EQ(own_events, (Events{{stamps[1], "1 0 2"}}));
}

}  // namespace
}  // namespace besra
