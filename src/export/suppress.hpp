#pragma once

#include "detect/head.hpp"
#include "export/picture.hpp"

namespace besra {

/// Writes NMS on `boxes` [N, 4] and `scores` [N, classes], where 0 is no candidate. Gives the
/// scores that are left, of which only the best `enough` need be there.
Term write_suppression(const Term& boxes, const Term& scores, int classes,
                       const Selection& selection, const Picture& picture, int64_t enough);

}  // namespace besra
