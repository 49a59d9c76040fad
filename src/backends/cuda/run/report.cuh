#pragma once

// How a run's alarms (kernels/watch.cuh) reach the host, as plain data that the host fills in.

namespace besra::cuda {

struct AlarmReport {
  int* raised;    ///< On the device, by image. They are zero between runs.
  int* reported;  ///< On the host: set for each image whose alarm was raised.
  int step;       ///< From one image's place in `reported` to the next; 0 if they share one.
};

/// The argument of report.cu.
struct ReportArguments {
  static constexpr int kMostOutputs = 16;
  struct Output {
    unsigned char* first;
    unsigned long long image_bytes;
  };

  AlarmReport report;
  Output spoiled[kMostOutputs];  ///< These get all bits set where an alarm was raised.
  bool is_last;                  ///< Of the launches that share out the outputs.
};

}  // namespace besra::cuda
