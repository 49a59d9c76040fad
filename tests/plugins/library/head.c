/* The head test::Half. It reports the input's left half once, scored by the network's first value,
 * which it passes through the workspace. */
#include <besra/plugin.h>

static const char* infer(const void* state, besra_plugin_tensors inputs,
                         besra_plugin_tensors outputs) {
  const besra_plugin_tensor boxes = {BESRA_F32, 3, {1, 1, 4}, NULL};
  const besra_plugin_tensor scores = {BESRA_F32, 3, {1, 1, 1}, NULL};
  (void)state;
  if (inputs.count != 2) return "needs a network with one output";
  outputs.items[0] = boxes;
  outputs.items[1] = scores;
  return NULL;
}

static size_t workspace_size(const void* state, besra_plugin_tensors inputs) {
  (void)state;
  (void)inputs;
  return sizeof(float);
}

static const char* run_cpu(void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs,
                           void* workspace) {
  const float* size = inputs.items[1].data;
  float* box = outputs.items[0].data;
  (void)state;
  *(float*)workspace = *(const float*)inputs.items[0].data;
  box[0] = box[1] = 0;
  box[2] = size[1] / 2;
  box[3] = size[0];
  *(float*)outputs.items[1].data = *(float*)workspace;
  return NULL;
}

const besra_plugin* besra_plugin_table(void) {
  static const besra_plugin_operator head = {.kind = BESRA_PLUGIN_HEAD,
                                             .domain = "test",
                                             .name = "Half",
                                             .version = 1,
                                             .infer = infer,
                                             .workspace_size = workspace_size,
                                             .run_cpu = run_cpu};
  static const besra_plugin_operator* const operators[] = {&head};
  static const besra_plugin table = {BESRA_PLUGIN_VERSION, operators, 1};
  return &table;
}
