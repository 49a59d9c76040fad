#include "c_api/handles.hpp"

using namespace besra;
using namespace besra::c_api;

struct besra_session {
  Session value;
};

besra_status besra_session_create(const besra_model* model, const besra_options* options,
                                  besra_session** session) {
  return create(session, [&] {
    const Options& load = options_of(options, {kLoad, kPreprocess}).load();
    return new besra_session{Session(BESRA_GIVEN(model)->value, load)};
  });
}

besra_status besra_session_clone(const besra_session* session, besra_session** clone) {
  return create(clone, [&] { return new besra_session{BESRA_GIVEN(session)->value.clone()}; });
}

besra_status besra_session_run(const besra_session* session, const besra_input* inputs,
                               size_t input_count, besra_tensor** outputs, size_t output_count) {
  return guarded([&] {
    check_output_count(output_count, BESRA_GIVEN(session)->value.outputs().size());
    const auto handles = array_of(outputs, output_count, "outputs");
    std::vector<Tensor> results = tensors_of(handles);
    session->value.run(inputs_of(inputs, input_count), results);
    deliver(std::move(results), handles);
  });
}

besra_status besra_session_enqueue(const besra_session* session, besra_tensor* const* inputs,
                                   size_t input_count, besra_tensor* const* outputs,
                                   size_t output_count, void* stream) {
  return guarded([&] {
    BESRA_GIVEN(session)->value.enqueue(tensors_of(array_of(inputs, input_count, "inputs")),
                                        tensors_of(array_of(outputs, output_count, "outputs")),
                                        stream);
  });
}

besra_status besra_session_get_info(const besra_session* session, besra_model_info** info) {
  return create(info, [&] {
    const Session& value = BESRA_GIVEN(session)->value;
    return new_model_info({.inputs = value.inputs(), .outputs = value.outputs()});
  });
}

besra_status besra_session_get_statistics(const besra_session* session,
                                          besra_statistics* statistics) {
  return guarded([&] { write_statistics(BESRA_GIVEN(session)->value.statistics(), statistics); });
}

besra_status besra_session_reset_statistics(besra_session* session) {
  return guarded([&] { BESRA_GIVEN(session)->value.reset_statistics(); });
}

besra_status besra_session_release_buffers(besra_session* session) {
  return guarded([&] { BESRA_GIVEN(session)->value.release_buffers(); });
}

void besra_session_destroy(besra_session* session) { delete session; }
