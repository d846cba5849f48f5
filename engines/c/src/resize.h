// Squeezing a photo to a model's input, as training did.
#pragma once

#include <vector>

#include "captk.h"

namespace captk {

// Write the whole image as (side, side, 3) bytes: the very bytes that Pillow 13's BICUBIC gives.
void resize(const captk_image &image, size_t side, uint8_t *out);

// How short averaging may make a side, for an input of `side`.
constexpr size_t least_averaged(size_t side) { return side + side / 5; }

// One of a model's inputs for one photo: (side, side, 3) bytes.
struct Square {
    size_t side;
    uint8_t *out;
};

// Fill each square with the very bytes of Python's `load_pixels`. With `reduce`, blocks of pixels are averaged first,
// and the smaller squares are filtered from the largest.
void squeeze(const captk_image &image, const std::vector<Square> &squares, bool reduce);

}  // namespace captk
