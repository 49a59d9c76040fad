/* The table through which a shared library gives Besra operators and heads. A plug-in needs this
 * header alone, and does not link to Besra. docs/plugins.md is the guide. */
#ifndef BESRA_PLUGIN_H
#define BESRA_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#include "besra/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions only add fields at the ends of besra_plugin and besra_plugin_operator. */
#define BESRA_PLUGIN_VERSION 1
#define BESRA_PLUGIN_MAX_RANK 8

/* Dense and row-major. Floating-point tensors are always BESRA_F32. */
typedef struct besra_plugin_tensor {
  int32_t dtype; /* A besra_dtype. */
  int32_t rank;
  int64_t shape[BESRA_PLUGIN_MAX_RANK];
  void* data; /* Null outside run_cpu and run_cuda. */
} besra_plugin_tensor;

typedef struct besra_plugin_tensors {
  besra_plugin_tensor* items;
  size_t count;
} besra_plugin_tensors;

/* One of the three pointers is set. A single number is a list of one, and a tensor is the list of
 * its elements. */
typedef struct besra_plugin_attribute {
  const char* name;
  const int64_t* ints;
  const float* floats;
  const char* const* strings;
  size_t count;
} besra_plugin_attribute;

typedef enum besra_plugin_kind {
  /* Implements the layers of a model that have its domain and name. */
  BESRA_PLUGIN_OPERATOR = 0,
  /* Chosen by --head DOMAIN::NAME. Its inputs are the network's outputs and then f32[2], the height
   * and width of the network's input. Its outputs are boxes f32[N,K,4], as x1, y1, x2, y2 in that
   * input's pixels, and scores f32[N,K,classes]. Besra does the rest. */
  BESRA_PLUGIN_HEAD = 1
} besra_plugin_kind;

/* The functions that return a string give null on success, and otherwise a message that stays valid
 * until the thread's next call. None may throw. The functions that take a const state may be called
 * from several threads at once. */
typedef struct besra_plugin_operator {
  int32_t kind; /* A besra_plugin_kind. */
  const char* domain;
  const char* name;
  /* A layer gets the highest version that is not above its model's version of the domain. */
  int32_t version;

  /* State is optional: give all five of these, or none. */
  const char* (*create)(const besra_plugin_attribute* attributes, size_t count, void** state);
  const char* (*clone)(const void* state, void** copy);
  /* Returns the size of the saved state, and writes it if `capacity` is at least that. */
  size_t (*save)(const void* state, void* bytes, size_t capacity);
  const char* (*load)(const void* bytes, size_t size, void** state);
  void (*destroy)(void* state);

  /* Checks the inputs, and sets each output's dtype, rank and shape. */
  const char* (*infer)(const void* state, besra_plugin_tensors inputs,
                       besra_plugin_tensors outputs);
  /* Optional: the bytes of scratch memory that a run needs. */
  size_t (*workspace_size)(const void* state, besra_plugin_tensors inputs);

  const char* (*run_cpu)(void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs,
                         void* workspace);
  /* Optional. The tensors and the workspace are in device memory. `stream` is a cudaStream_t that
   * is being captured, so this may launch work on it, but may not allocate or wait. */
  const char* (*run_cuda)(void* state, besra_plugin_tensors inputs, besra_plugin_tensors outputs,
                          void* workspace, void* stream);
} besra_plugin_operator;

typedef struct besra_plugin {
  int32_t version; /* BESRA_PLUGIN_VERSION */
  const besra_plugin_operator* const* operators;
  size_t count;
} besra_plugin;

/* The one function that a plug-in exports. The table lives as long as the library. */
__attribute__((visibility("default"))) const besra_plugin* besra_plugin_table(void);

#ifdef __cplusplus
}
#endif

#endif
