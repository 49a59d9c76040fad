#include <algorithm>
#include <deque>

#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

struct besra_manager {
  Manager value;
};

namespace {

static_assert(BESRA_EVENT_DEVICE_LOST == static_cast<int>(Event::Kind::kDeviceLost));

Listener listener_of(besra_listener listener, void* user) {
  if (listener == nullptr) return {};
  return [listener, user](const Event& event) {
    const HeldDetections detections(event.detections);
    std::deque<besra_tensor> tensors;
    std::vector<const besra_tensor*> outputs;
    outputs.reserve(event.outputs.size());
    for (const Tensor& output : event.outputs) outputs.push_back(&tensors.emplace_back(output));
    const besra_event view{
        .struct_size = sizeof view,
        .kind = static_cast<int32_t>(event.kind),
        .status = event.error ? static_cast<besra_status>(event.error->code()) : BESRA_OK,
        .stamp = event.stamp,
        .model = event.model.c_str(),
        .message = event.error ? event.error->what() : "",
        .detections = &detections,
        .outputs = outputs.data(),
        .output_count = outputs.size()};
    listener(&view, user);
  };
}

/// `start` makes a task with the options that it is given, and returns its stamp.
template <class Start>
besra_status submit(const besra_task* task, uint64_t* stamp, Start start) {
  TaskStamp made = 0;
  const besra_status status = guarded([&] {
    const besra_task given = task != nullptr ? read_struct(task, "task") : besra_task{};
    made = start(TaskOptions{std::chrono::milliseconds(given.timeout_ms),
                             listener_of(given.on_end, given.user)});
  });
  if (stamp != nullptr) *stamp = made;
  return status;
}

const NamedOptions& served_options(const besra_options* options) {
  return options_of(options, {kLoad, kPictures, kPreprocess, kSelection, kServing});
}

}  // namespace

besra_status besra_manager_create(besra_listener listener, void* user, const besra_options* options,
                                  besra_manager** manager) {
  return create(manager, [&] {
    return new besra_manager{
        Manager({listener_of(listener, user), options_of(options, {kManager}).queue_limit()})};
  });
}

besra_status besra_manager_load(besra_manager* manager, const char* name, const besra_model* model,
                                const besra_options* options) {
  return guarded([&] {
    const NamedOptions& given = served_options(options);
    BESRA_GIVEN(manager)->value.load(BESRA_GIVEN(name), BESRA_GIVEN(model)->value, given.load(),
                                     given.serving());
  });
}

besra_status besra_manager_detect(besra_manager* manager, const char* name,
                                  const besra_frame* frame, const besra_options* options,
                                  int64_t timeout_ms, besra_detections** result) {
  return create(result, [&] {
    return new HeldDetections(BESRA_GIVEN(manager)->value.detect(
        BESRA_GIVEN(name), frames_of(frame, 1).front(),
        options_of(options, {kSelection}).selection(), std::chrono::milliseconds(timeout_ms)));
  });
}

besra_status besra_manager_run(besra_manager* manager, const char* name, const besra_input* inputs,
                               size_t input_count, besra_tensor** outputs, size_t output_count,
                               int64_t timeout_ms) {
  return guarded([&] {
    const auto handles = array_of(outputs, output_count, "outputs");
    std::ranges::fill(handles, nullptr);
    deliver(BESRA_GIVEN(manager)->value.run(BESRA_GIVEN(name), inputs_of(inputs, input_count),
                                            std::chrono::milliseconds(timeout_ms)),
            handles);
  });
}

besra_status besra_manager_unload(besra_manager* manager, const char* name) {
  return guarded([&] { BESRA_GIVEN(manager)->value.unload(BESRA_GIVEN(name)); });
}

besra_status besra_manager_load_async(besra_manager* manager, const char* name,
                                      const besra_model* model, const besra_options* options,
                                      const besra_task* task, uint64_t* stamp) {
  return submit(task, stamp, [&](TaskOptions how) {
    const NamedOptions& given = served_options(options);
    return BESRA_GIVEN(manager)->value.load_async(BESRA_GIVEN(name), BESRA_GIVEN(model)->value,
                                                  given.load(), given.serving(), std::move(how));
  });
}

besra_status besra_manager_detect_async(besra_manager* manager, const char* name,
                                        const besra_frame* frame, const besra_options* options,
                                        const besra_task* task, uint64_t* stamp) {
  return submit(task, stamp, [&](TaskOptions how) {
    return BESRA_GIVEN(manager)->value.detect_async(BESRA_GIVEN(name), frames_of(frame, 1).front(),
                                                    options_of(options, {kSelection}).selection(),
                                                    std::move(how));
  });
}

besra_status besra_manager_run_async(besra_manager* manager, const char* name,
                                     const besra_input* inputs, size_t input_count,
                                     besra_tensor* const* outputs, size_t output_count,
                                     const besra_task* task, uint64_t* stamp) {
  return submit(task, stamp, [&](TaskOptions how) {
    return BESRA_GIVEN(manager)->value.run_async(
        BESRA_GIVEN(name), inputs_of(inputs, input_count),
        tensors_of(array_of(outputs, output_count, "outputs")), std::move(how));
  });
}

besra_status besra_manager_unload_async(besra_manager* manager, const char* name,
                                        const besra_task* task, uint64_t* stamp) {
  return submit(task, stamp, [&](TaskOptions how) {
    return BESRA_GIVEN(manager)->value.unload_async(BESRA_GIVEN(name), std::move(how.on_end));
  });
}

besra_status besra_manager_cancel(besra_manager* manager, uint64_t stamp, int32_t* cancelled) {
  return guarded([&] {
    const bool did = BESRA_GIVEN(manager)->value.cancel(stamp);
    if (cancelled != nullptr) *cancelled = did;
  });
}

besra_status besra_manager_list(const besra_manager* manager,
                                void (*visit)(const char* name, void* user), void* user) {
  return guarded([&] {
    BESRA_GIVEN(visit);
    for (const std::string& name : BESRA_GIVEN(manager)->value.models()) visit(name.c_str(), user);
  });
}

besra_status besra_manager_get_info(const besra_manager* manager, const char* name,
                                    besra_model_info** info) {
  return create(
      info, [&] { return new_model_info(BESRA_GIVEN(manager)->value.info(BESRA_GIVEN(name))); });
}

void besra_manager_destroy(besra_manager* manager) { delete manager; }
