#pragma once

/// Marks what the shared library exports.
#define BESRA_API __attribute__((visibility("default")))
