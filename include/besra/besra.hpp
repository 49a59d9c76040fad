#pragma once

// The whole C++ API.
#include "besra/builder.hpp"
#include "besra/detection.hpp"
#include "besra/detector.hpp"
#include "besra/device.hpp"
#include "besra/engine.hpp"
#include "besra/error.hpp"
#include "besra/frame.hpp"
#include "besra/image.hpp"
#include "besra/log.hpp"
#include "besra/manager.hpp"
#include "besra/model_info.hpp"
#include "besra/model_source.hpp"
#include "besra/options.hpp"
#include "besra/session.hpp"
#include "besra/tensor.hpp"
#include "besra/version.hpp"
