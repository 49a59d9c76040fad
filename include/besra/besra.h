/* The C API. docs/c-api.md is the guide; the C++ headers beside this one say more of each call.
 *
 * - A function that can fail returns a besra_status, and besra_last_error() says why. What it would
 *   have made is then null.
 * - A struct that begins with its size may get more fields at its end in later releases. Fill
 *   yours from zero: besra_frame frame = {.struct_size = sizeof frame};
 * - What a function makes is yours to destroy, and what it points to lasts as long as it does.
 * - `options` may always be null, and so may what a _destroy function takes. */
#ifndef BESRA_BESRA_H
#define BESRA_BESRA_H

#include <stddef.h>
#include <stdint.h>

#include "besra/dtype.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Versions, errors and messages ---- */

/* Rises with each release that adds to this header. */
#define BESRA_API_VERSION 3
int32_t besra_api_version(void);
/* The release, as MAJOR.MINOR.PATCH. */
const char* besra_version(void);

typedef int32_t besra_status;
enum {
  BESRA_OK = 0,
  BESRA_INVALID_ARGUMENT = 1,
  BESRA_INVALID_DATA = 2,
  BESRA_UNSUPPORTED = 3,
  BESRA_LIMIT_EXCEEDED = 4,
  BESRA_IO = 5,
  BESRA_OUT_OF_MEMORY = 6,
  BESRA_DEVICE_UNAVAILABLE = 7,
  BESRA_DEVICE_LOST = 8,
  BESRA_INTERNAL = 9,
  BESRA_TIMED_OUT = 10,
  BESRA_CANCELLED = 11,
  BESRA_QUEUE_FULL = 12
};
/* The message of this thread's latest failure. It lasts until the next one. */
const char* besra_last_error(void);

enum { BESRA_LOG_DEBUG = 0, BESRA_LOG_INFO = 1, BESRA_LOG_WARNING = 2 };
typedef void (*besra_log_callback)(int32_t level, const char* message, void* user);
/* Any thread may call `callback`. Null restores the default: warnings go to standard error. */
besra_status besra_set_log_callback(besra_log_callback callback, void* user);

/* ---- Options: the command line's flags, without the dashes in front ---- */

typedef struct besra_rect {
  int32_t left, top, width, height;
} besra_rect;

/* A function refuses options that it has no use for. Threads may share a set that none changes. */
typedef struct besra_options besra_options;
besra_status besra_options_create(besra_options** options);
/* As in besra_options_set(options, "size", "640x480"). The text is read at once.
 * Each "prompt" adds one to the set's prompts. */
besra_status besra_options_set(besra_options* options, const char* name, const char* value);
/* The secret for encrypted files, of at least 16 bytes. */
besra_status besra_options_set_key(besra_options* options, const void* key, size_t size);
/* What an engine fixes for the frames of one input. `crop` and `preprocess` may be null. */
besra_status besra_options_set_input(besra_options* options, const char* name,
                                     const besra_rect* crop, const besra_options* preprocess);
void besra_options_destroy(besra_options* options);

/* ---- Where a model is. What is loaded from one does not need it any more. ---- */

typedef struct besra_model besra_model;
/* A model, engine or config file, or "hf:OWNER/NAME". */
besra_status besra_model_from_path(const char* path, besra_model** model);
/* Copies the content of such a file. `weights` is the second file of a two-file model, and `folder`
 * holds other files that it needs; both may be null. */
besra_status besra_model_from_memory(const void* bytes, size_t size, const void* weights,
                                     size_t weights_size, const char* folder, besra_model** model);
void besra_model_destroy(besra_model* model);

/* ---- Tensors: dense and row-major ---- */

typedef struct besra_tensor_info {
  size_t struct_size;
  const char* name; /* Of a model's input or output. */
  int32_t dtype;    /* A besra_dtype. */
  int32_t rank;
  const int64_t* shape; /* In a model, -1 marks an extent that is not fixed. */
} besra_tensor_info;

typedef struct besra_tensor besra_tensor;
/* Allocates zeroed elements. */
besra_status besra_tensor_create(const besra_tensor_info* info, besra_tensor** tensor);
/* The same in page-locked host memory, from which a GPU reads frames and tensors where they lie.
 * `device` is as the option, and null stands for "cuda". For "cpu" the memory is ordinary. */
besra_status besra_tensor_pinned(const besra_tensor_info* info, const char* device,
                                 besra_tensor** tensor);
/* Uses memory that outlives the tensor: the host's, or a GPU's for besra_session_enqueue. */
besra_status besra_tensor_borrow(const besra_tensor_info* info, void* data, besra_tensor** tensor);
/* Maps a file descriptor that is open for reading and writing, and may be closed afterwards. */
besra_status besra_tensor_map(const besra_tensor_info* info, int descriptor, size_t offset,
                              besra_tensor** tensor);
/* Copies the elements, and converts them to `dtype`. */
besra_status besra_tensor_copy(const besra_tensor* tensor, int32_t dtype, besra_tensor** copy);
const besra_tensor_info* besra_tensor_get_info(const besra_tensor* tensor);
void* besra_tensor_data(const besra_tensor* tensor);
size_t besra_tensor_byte_size(const besra_tensor* tensor);
void besra_tensor_destroy(besra_tensor* tensor);

/* ---- Pixels ---- */

/* Eight bits a sample, named in the order of the bytes in memory. */
enum {
  BESRA_PIXELS_RGB = 0,
  BESRA_PIXELS_BGR = 1,
  BESRA_PIXELS_RGBA = 2,
  BESRA_PIXELS_BGRA = 3,
  BESRA_PIXELS_ARGB = 4, /* Also XRGB. */
  BESRA_PIXELS_GRAY = 5,
  BESRA_PIXELS_GRAY_ALPHA = 6,
  BESRA_PIXELS_NV12 = 7,
  BESRA_PIXELS_NV21 = 8,
  BESRA_PIXELS_I420 = 9,
  BESRA_PIXELS_NV16 = 10,
  BESRA_PIXELS_YUYV = 11,
  BESRA_PIXELS_AYUV = 12
};
enum { BESRA_BT601_NARROW = 0, BESRA_BT601_FULL = 1, BESRA_BT709_NARROW = 2, BESRA_BT709_FULL = 3 };

/* Pixels that someone else owns, and their way into the network. */
typedef struct besra_frame {
  size_t struct_size;
  int32_t format; /* A BESRA_PIXELS_ value. */
  int32_t width, height;
  int32_t color_space;      /* A BESRA_BT value, for the YUV formats. */
  const uint8_t* planes[3]; /* A later plane that is null follows the one before it directly. */
  ptrdiff_t pitches[3];     /* Bytes a row: negative for bottom-up rows, 0 for no padding. */
  int32_t on_device;        /* The planes are in the memory of the model's GPU. */
  besra_rect crop;          /* All zeros for the whole image. */
  const besra_options* preprocess; /* On top of the model's. */
} besra_frame;

/* An upright RGB picture, with no padding between its rows. */
typedef struct besra_image besra_image;
besra_status besra_image_read(const char* path, besra_image** image);
besra_status besra_image_decode(const void* bytes, size_t size, besra_image** image);
/* Converts all of the frame's pixels, whatever its crop and pre-processing. */
besra_status besra_image_from_frame(const besra_frame* frame, besra_image** image);
/* JPEG or PNG, by the path's extension. */
besra_status besra_image_write(const besra_image* image, const char* path);
const besra_frame* besra_image_frame(const besra_image* image);
void besra_image_destroy(besra_image* image);

/* The pages or frames of one picture file in turn, for one thread at a time. It takes the option
 * "levels". `bytes` must outlive the reader. */
typedef struct besra_image_reader besra_image_reader;
besra_status besra_image_reader_from_path(const char* path, const besra_options* options,
                                          besra_image_reader** reader);
besra_status besra_image_reader_from_memory(const void* bytes, size_t size,
                                            const besra_options* options,
                                            besra_image_reader** reader);
int32_t besra_image_reader_page_count(const besra_image_reader* reader);
/* Gives null after the last page. A damaged page fails, and the next call goes on after it. */
besra_status besra_image_reader_next(besra_image_reader* reader, besra_image** image);
void besra_image_reader_destroy(besra_image_reader* reader);

/* ---- Results, in pixels of the upright original image ---- */

typedef struct besra_detection {
  size_t struct_size;
  int32_t class_id;
  float score;
  const char* label;
  float box[4];           /* x1, y1, x2, y2 */
  const float* rotated;   /* Null, or cx, cy, width, height and radians. */
  const float* keypoints; /* x, y and score of each. */
  size_t keypoint_count;
  const uint8_t* mask; /* Null, or `mask_rect` row by row: 1 on the object, 0 elsewhere. */
  besra_rect mask_rect;
  int64_t track_id; /* From a besra_tracker, which counts from 1; otherwise 0. */
} besra_detection;

typedef struct besra_detections {
  size_t struct_size;
  const besra_detection* const* items; /* Best score first. */
  size_t count;
  int32_t width, height; /* Of the image. */
  int32_t truncated;     /* top-k or max-detections left out boxes that passed the threshold. */
  int32_t reserved;      /* 0 */
} besra_detections;

besra_status besra_image_draw(besra_image* image, const besra_detections* detections);
void besra_detections_destroy(besra_detections* detections);

/* ---- What a model takes and gives, and how long it takes ---- */

typedef struct besra_model_info {
  size_t struct_size;
  /* Of a session, or a manager's model. */
  const besra_tensor_info* const* inputs;
  size_t input_count;
  const besra_tensor_info* const* outputs;
  size_t output_count;
  /* Of a detector, or a manager's model whose head is known. Otherwise `family` is null. */
  const char* family;
  const char* const* labels;
  size_t label_count;
  int32_t input_width, input_height; /* 0 where they follow each image. */
  int32_t stride, max_batch, max_detections, top_k;
  /* Of a manager's model: what its engine allows. No ranges means all that the network does. */
  const int32_t* batch_ranges; /* The least and the most of each. */
  size_t batch_range_count;
  const int32_t* size_ranges; /* The least width and height, and the most, of each. */
  size_t size_range_count;
  int32_t takes_prompts; /* Its classes are those that the option "prompt" names. */
  int32_t reserved;
  int32_t keypoint_count, has_masks, has_rotated_boxes; /* Of each detection. */
  int32_t reserved_2;
} besra_model_info;
void besra_model_info_destroy(besra_model_info* info);

typedef struct besra_timing {
  double mean, median, p90, p99; /* Milliseconds. */
} besra_timing;

/* Over the latest 1000 calls, without warm-up. The caller sets `struct_size`. */
typedef struct besra_statistics {
  size_t struct_size;
  int64_t calls;
  besra_timing preprocess, network, postprocess, total;
} besra_statistics;

/* ---- Detector: images in, detections out. Threads take turns; clones run at once. ---- */

/* Arrays in a GPU's memory. Each image has `capacity` places, filled best score first. */
typedef struct besra_device_detections {
  size_t struct_size;
  int32_t capacity;
  int32_t* counts;    /* [images]; -1 where FP16 overflowed: enqueue it again. */
  float* boxes;       /* [images, capacity, 4] */
  float* scores;      /* [images, capacity] */
  int32_t* class_ids; /* [images, capacity] */
  /* The rest is optional. besra_model_info says which of it a model gives. */
  int32_t* truncated;     /* [images]: 1 where `capacity` or an option left out boxes. */
  float* rotated;         /* [images, capacity, 5] */
  int32_t keypoint_count; /* It must be the model's. */
  float* keypoints;       /* [images, capacity, keypoint_count, 3] */
  int64_t mask_capacity;
  uint8_t* mask_pixels;  /* [images, mask_capacity]: an image's masks, one after another. */
  int32_t* mask_rects;   /* [images, capacity, 4]: left, top, width, height. */
  int64_t* mask_offsets; /* [images, capacity], within the image's part; -1 if it had no room. */
} besra_device_detections;

typedef struct besra_detector besra_detector;
besra_status besra_detector_create(const besra_model* model, const besra_options* options,
                                   besra_detector** detector);
besra_status besra_detector_clone(const besra_detector* detector, besra_detector** clone);
/* `frames` and `results` are arrays of `count`. */
besra_status besra_detector_detect(const besra_detector* detector, const besra_frame* frames,
                                   size_t count, const besra_options* options,
                                   besra_detections** results);
/* The same for the contents of image files. A GPU decodes the JPEG files among them. */
besra_status besra_detector_detect_encoded(const besra_detector* detector, const void* const* files,
                                           const size_t* sizes, size_t count,
                                           const besra_options* options,
                                           besra_detections** results);
/* Puts the detection of whole frames in GPU memory on a cudaStream_t, and does not wait. */
besra_status besra_detector_enqueue(const besra_detector* detector, const besra_frame* frames,
                                    size_t count, const besra_options* options,
                                    const besra_device_detections* results, void* stream);
besra_status besra_detector_get_info(const besra_detector* detector, besra_model_info** info);
besra_status besra_detector_get_statistics(const besra_detector* detector,
                                           besra_statistics* statistics);
besra_status besra_detector_reset_statistics(besra_detector* detector);
besra_status besra_detector_release_buffers(besra_detector* detector);
void besra_detector_destroy(besra_detector* detector);

/* ---- Session: the bare network. Threads take turns; clones run at once. ---- */

/* A tensor, or a batch of frames that pre-processing makes into one. */
typedef struct besra_input {
  size_t struct_size;
  const besra_tensor* tensor;
  const besra_frame* frames;
  size_t frame_count;
} besra_input;

typedef struct besra_session besra_session;
besra_status besra_session_create(const besra_model* model, const besra_options* options,
                                  besra_session** session);
besra_status besra_session_clone(const besra_session* session, besra_session** clone);
/* Each null among `outputs` becomes a new tensor. The others are written into. One of another
 * type is an error, and so is a borrowed or mapped one of another shape; any other of the wrong
 * shape gets new elements. */
besra_status besra_session_run(const besra_session* session, const besra_input* inputs,
                               size_t input_count, besra_tensor** outputs, size_t output_count);
/* Puts a run on a cudaStream_t, and does not wait. The tensors borrow GPU memory. */
besra_status besra_session_enqueue(const besra_session* session, besra_tensor* const* inputs,
                                   size_t input_count, besra_tensor* const* outputs,
                                   size_t output_count, void* stream);
besra_status besra_session_get_info(const besra_session* session, besra_model_info** info);
besra_status besra_session_get_statistics(const besra_session* session,
                                          besra_statistics* statistics);
besra_status besra_session_reset_statistics(besra_session* session);
besra_status besra_session_release_buffers(besra_session* session);
void besra_session_destroy(besra_session* session);

/* ---- Manager: many models by name. Any thread may call it. ---- */

enum {
  BESRA_EVENT_LOADED = 0,
  BESRA_EVENT_DONE = 1,
  BESRA_EVENT_UNLOADED = 2,
  BESRA_EVENT_TIMED_OUT = 3,
  BESRA_EVENT_FAILED = 4,     /* Also a cancelled task. */
  BESRA_EVENT_DEVICE_LOST = 5 /* Of no task: the model's device was lost, and it is unloaded. */
};

/* Each task ends in exactly one event, which lasts until the listener returns. */
typedef struct besra_event {
  size_t struct_size;
  int32_t kind; /* A BESRA_EVENT_ value. */
  besra_status status;
  uint64_t stamp;
  const char* model;
  const char* message; /* Empty with BESRA_OK. */
  const besra_detections* detections;
  const besra_tensor* const* outputs;
  size_t output_count;
} besra_event;

/* Called on the manager's thread, one event at a time, and perhaps before the call that made the
 * task has returned. It may call the manager, but not destroy it. */
typedef void (*besra_listener)(const besra_event* event, void* user);

typedef struct besra_task {
  size_t struct_size;
  int64_t timeout_ms;    /* 0 for none. Unloading has none. */
  besra_listener on_end; /* May be null. It gets the event before the manager's listener does. */
  void* user;
} besra_task;

typedef struct besra_manager besra_manager;
/* `listener` may be null. */
besra_status besra_manager_create(besra_listener listener, void* user, const besra_options* options,
                                  besra_manager** manager);
/* These wait, and make no event. A run fills `outputs` with new tensors. */
besra_status besra_manager_load(besra_manager* manager, const char* name, const besra_model* model,
                                const besra_options* options);
besra_status besra_manager_detect(besra_manager* manager, const char* name,
                                  const besra_frame* frame, const besra_options* options,
                                  int64_t timeout_ms, besra_detections** result);
besra_status besra_manager_run(besra_manager* manager, const char* name, const besra_input* inputs,
                               size_t input_count, besra_tensor** outputs, size_t output_count,
                               int64_t timeout_ms);
besra_status besra_manager_unload(besra_manager* manager, const char* name);
/* These return at once, and one that fails has made no task. `task` and `stamp` may be null.
 * Pixels and borrowed elements must last until the task's event; handles and structs need not. */
besra_status besra_manager_load_async(besra_manager* manager, const char* name,
                                      const besra_model* model, const besra_options* options,
                                      const besra_task* task, uint64_t* stamp);
besra_status besra_manager_detect_async(besra_manager* manager, const char* name,
                                        const besra_frame* frame, const besra_options* options,
                                        const besra_task* task, uint64_t* stamp);
/* The event has the results. They go into `outputs`, if any, as in besra_session_run. */
besra_status besra_manager_run_async(besra_manager* manager, const char* name,
                                     const besra_input* inputs, size_t input_count,
                                     besra_tensor* const* outputs, size_t output_count,
                                     const besra_task* task, uint64_t* stamp);
besra_status besra_manager_unload_async(besra_manager* manager, const char* name,
                                        const besra_task* task, uint64_t* stamp);
/* Ends a detection or a run that has not started. `cancelled`, if given, says whether it did. */
besra_status besra_manager_cancel(besra_manager* manager, uint64_t stamp, int32_t* cancelled);
/* Calls `visit` with the name of each model that is ready. */
besra_status besra_manager_list(const besra_manager* manager,
                                void (*visit)(const char* name, void* user), void* user);
besra_status besra_manager_get_info(const besra_manager* manager, const char* name,
                                    besra_model_info** info);
/* Cancels the tasks that have not started, waits for the others, and delivers every event. */
void besra_manager_destroy(besra_manager* manager);

/* ---- Engines ---- */

/* Makes an engine's bytes, as a u8 tensor, which holds up to 2 GiB. A key encrypts them. */
besra_status besra_build_engine(const besra_model* model, const besra_options* options,
                                besra_tensor** engine);
besra_status besra_write_engine(const char* path, const besra_model* model,
                                const besra_options* options);

typedef struct besra_compatibility {
  size_t struct_size;
  int32_t runs;
  int32_t has_slow_layers;
  const char* reason;                  /* Why it does not run. */
  const char* const* plugin_operators; /* What plug-ins must provide, as "domain::Name". */
  size_t plugin_operator_count;
  const char* head_problem; /* Why it gives bare tensors only, or empty. */
} besra_compatibility;
besra_status besra_check_compatibility(const besra_model* model, const besra_options* options,
                                       besra_compatibility** compatibility);
void besra_compatibility_destroy(besra_compatibility* compatibility);

/* ---- A model made in code, from ONNX's operators ---- */

/* One of the four pointers is set. It points to one value, or with `is_list` to `count` of them. */
typedef struct besra_attribute {
  size_t struct_size;
  const char* name;
  const int64_t* ints;
  const float* floats;
  const char* const* strings;
  const besra_tensor* tensor;
  int32_t is_list;
  size_t count;
} besra_attribute;

typedef struct besra_builder besra_builder;
besra_status besra_builder_create(int32_t opset, besra_builder** builder);
besra_status besra_builder_add_input(besra_builder* builder, const besra_tensor_info* input);
/* The elements are read by besra_builder_build. */
besra_status besra_builder_add_weight(besra_builder* builder, const char* name,
                                      const besra_tensor* value);
besra_status besra_builder_add_node(besra_builder* builder, const char* type,
                                    const char* const* inputs, size_t input_count,
                                    const char* const* outputs, size_t output_count,
                                    const besra_attribute* attributes, size_t attribute_count);
besra_status besra_builder_add_output(besra_builder* builder, const besra_tensor_info* output);
besra_status besra_builder_build(const besra_builder* builder, besra_model** model);
void besra_builder_destroy(besra_builder* builder);

/* ---- Video files, streams and cameras, and the objects in them: see docs/video.md ---- */

typedef struct besra_video_frame {
  size_t struct_size;
  const besra_frame* frame;
  int32_t source; /* Its place in the reader's list. */
  int64_t index;  /* From 0, counting skipped and dropped frames too. */
  double time;    /* Seconds since the source's first frame. */
} besra_video_frame;

typedef struct besra_video_status {
  size_t struct_size;
  int32_t live, ended;
  double frame_rate; /* 0 while unknown, as is `length`, in frames. */
  int64_t length, dropped, reconnects;
} besra_video_status;

/* Cover art and thumbnails are no streams, and the renditions of one programme are one. */
besra_status besra_video_count_streams(const char* source, const besra_options* options,
                                       int32_t* count);

typedef struct besra_video_reader besra_video_reader;
/* The options "source-name" and "stream" are set once for each source, in their order, and may be
 * empty. One "stream" alone is for all. */
besra_status besra_video_reader_create(const char* const* sources, size_t count,
                                       const besra_options* options, besra_video_reader** reader);
/* Waits for a frame, for ever if `wait_ms` is negative, and puts up to `capacity` in `frames`.
 * `*count` is 0 if the time ran out, or after the end. A source that fails has its error returned
 * once, and the others go on. */
besra_status besra_video_reader_read(besra_video_reader* reader, int32_t wait_ms,
                                     besra_video_frame** frames, size_t capacity, size_t* count);
int32_t besra_video_reader_ended(const besra_video_reader* reader);
besra_status besra_video_reader_get_status(const besra_video_reader* reader, int32_t source,
                                           besra_video_status* status);
/* Ends every source, and a read that is waiting on another thread. */
besra_status besra_video_reader_stop(besra_video_reader* reader);
void besra_video_reader_destroy(besra_video_reader* reader);
void besra_video_frame_destroy(besra_video_frame* frame);

/* An MP4 file, which plays up to its last second whatever ends the program. */
typedef struct besra_video_writer besra_video_writer;
besra_status besra_video_writer_create(const char* path, besra_video_writer** writer);
besra_status besra_video_writer_write(besra_video_writer* writer, const besra_image* picture,
                                      double time);
besra_status besra_video_writer_finish(besra_video_writer* writer);
void besra_video_writer_destroy(besra_video_writer* writer);

typedef struct besra_tracker besra_tracker;
besra_status besra_tracker_create(const besra_options* options, besra_tracker** tracker);
/* Makes a copy of the next frame's detections, with their track ids. */
besra_status besra_tracker_update(besra_tracker* tracker, const besra_detections* detections,
                                  double time, besra_detections** tracked);
void besra_tracker_destroy(besra_tracker* tracker);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
