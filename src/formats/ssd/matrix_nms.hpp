#pragma once

#include "detect/head.hpp"
#include "network/term.hpp"

namespace besra::ssd {

/// The IoU of boxes [..., 4], which broadcast against each other, as [..., 1]. `pixel`, if it
/// exists, is a pair that is added to each width and height.
Term write_iou(const Term& a, const Term& b, const Term& pixel);

/// Matrix NMS on `scores` [classes, N] and `boxes` [N, 4]: the lowered scores, and 0 for those that
/// do not enter. `scope` names its loop's values, and must be the only one of its kind.
Term write_matrix_nms(const MatrixNms& matrix, const Term& boxes, const Term& scores,
                      const Term& pixel, const std::string& scope);

}  // namespace besra::ssd
