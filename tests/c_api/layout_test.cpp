// Compiled programs depend on these numbers. A struct that grows must still be taken at the size
// that it has here: see read_sized().
#include <gtest/gtest.h>

#include "besra/besra.h"
#include "besra/plugin.h"

namespace {

// A field that hid in padding at the end would leave struct_size as it was.
#define EXPECT_ENDS(type, field, size)                                   \
  EXPECT_EQ(offsetof(type, field) + sizeof(type::field), size) << #type; \
  EXPECT_EQ(sizeof(type), size) << #type

// NOLINTBEGIN(bugprone-sizeof-expression): some of the fields are pointers.
TEST(CLayout, IsThatOfVersionOne) {
  EXPECT_ENDS(besra_tensor_info, shape, 32);
  EXPECT_ENDS(besra_frame, preprocess, 104);
  EXPECT_ENDS(besra_detection, track_id, 96);
  EXPECT_ENDS(besra_detections, reserved, 40);
  EXPECT_EQ(offsetof(besra_model_info, takes_prompts), 120);  // Where it first ended.
  EXPECT_EQ(offsetof(besra_model_info, keypoint_count), 128);
  EXPECT_ENDS(besra_model_info, reserved_2, 144);
  EXPECT_ENDS(besra_statistics, total, 144);
  EXPECT_EQ(offsetof(besra_device_detections, truncated), 48);  // Where it first ended.
  EXPECT_ENDS(besra_device_detections, mask_offsets, 112);
  EXPECT_ENDS(besra_input, frame_count, 32);
  EXPECT_ENDS(besra_event, output_count, 64);
  EXPECT_ENDS(besra_task, user, 32);
  EXPECT_ENDS(besra_compatibility, head_problem, 48);
  EXPECT_ENDS(besra_attribute, count, 64);
  EXPECT_ENDS(besra_video_frame, time, 40);
  EXPECT_ENDS(besra_video_status, reconnects, 48);
  EXPECT_ENDS(besra_plugin_tensor, data, 80);
  EXPECT_ENDS(besra_plugin_attribute, count, 40);
  EXPECT_ENDS(besra_plugin_operator, run_cuda, 104);
  EXPECT_ENDS(besra_plugin, count, 24);
}
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace
