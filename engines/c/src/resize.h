// Squeezing a photo to a model's input, as training did.
#pragma once

#include "captk.h"

namespace captk {

// Write the whole image as (side, side, 3) bytes: the very bytes that Pillow 13's BICUBIC gives.
void resize(const captk_image &image, size_t side, uint8_t *out);

}  // namespace captk
