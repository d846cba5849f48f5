// Resizing libraries treat edges and rounding in their own ways, and a difference of one grey level changes INT8
// captions. So this is the filter itself: Catmull-Rom, widened when shrinking, in fixed point, rounded after each pass.
#include "resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace captk {
namespace {

constexpr int FRACTION_BITS = 22;  // Leaves 8 for a byte, and 2 for the sign and the filter's overshoot.
constexpr int32_t HALF = 1 << (FRACTION_BITS - 1);

// The run of input pixels that one output pixel is made from.
struct Window {
    size_t first;
    std::vector<int32_t> weights;
};

double catmull_rom(double offset) {
    const double x = std::abs(offset);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

std::vector<Window> windows(size_t from, size_t to) {
    const double length = static_cast<double>(from), scale = length / static_cast<double>(to);
    const double stretch = std::max(scale, 1.0), reach = 2 * stretch;
    std::vector<Window> result(to);
    std::vector<double> weights;
    for (size_t i = 0; i < to; ++i) {
        const double centre = (static_cast<double>(i) + 0.5) * scale;
        const double first = std::max(std::floor(centre - reach + 0.5), 0.0);
        const double end = std::min(std::floor(centre + reach + 0.5), length);
        weights.clear();
        for (double x = first; x < end; ++x) weights.push_back(catmull_rom((x - centre + 0.5) * (1 / stretch)));
        // A window that an edge cuts short is scaled up to weigh as much as a whole one.
        const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
        result[i].first = static_cast<size_t>(first);
        for (const double weight : weights) {
            result[i].weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << FRACTION_BITS))));
        }
    }
    return result;
}

uint8_t to_byte(int32_t sum) { return static_cast<uint8_t>(std::clamp(sum >> FRACTION_BITS, 0, 255)); }

captk_image resize_across(const captk_image &image, size_t width, uint8_t *out) {
    const captk_image result{out, width, image.height, 3 * width};
    const auto columns = windows(image.width, width);
    for (size_t y = 0; y < image.height; ++y) {
        for (const Window &window : columns) {
            const uint8_t *pixel = image.pixels + y * image.stride + 3 * window.first;
            int32_t red = HALF, green = HALF, blue = HALF;
            for (const int32_t weight : window.weights) {
                red += weight * pixel[0];
                green += weight * pixel[1];
                blue += weight * pixel[2];
                pixel += 3;
            }
            for (const int32_t sum : {red, green, blue}) *out++ = to_byte(sum);
        }
    }
    return result;
}

captk_image resize_down(const captk_image &image, size_t height, uint8_t *out) {
    const captk_image result{out, image.width, height, 3 * image.width};
    std::vector<int32_t> sums;
    for (const Window &window : windows(image.height, height)) {
        sums.assign(result.stride, HALF);
        size_t y = window.first;
        for (const int32_t weight : window.weights) {
            const uint8_t *row = image.pixels + y++ * image.stride;
            for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * row[i];
        }
        out = std::transform(sums.begin(), sums.end(), out, to_byte);
    }
    return result;
}

// How many pixels in a line become one: a power of two that leaves some shrinking for the filter.
size_t block_side(size_t length, size_t side) {
    size_t block = 16;  // The sum of a larger block would not fit 16 bits in Python.
    while (block > 1 && length / block < least_averaged(side)) block /= 2;
    return block;
}

// The mean of each block of pixels. Those that fill no block are left.
captk_image averaged(const captk_image &image, size_t across, size_t down, std::vector<uint8_t> &store) {
    const size_t width = image.width / across, height = image.height / down;
    const auto count = static_cast<uint32_t>(across * down);
    const uint32_t share = (1 << 24) / count;
    store.resize(3 * width * height);
    uint8_t *out = store.data();
    std::vector<uint16_t> columns;
    for (size_t y = 0; y < height; ++y) {
        columns.assign(3 * width * across, 0);
        for (size_t row = y * down; row < (y + 1) * down; ++row) {
            std::transform(columns.begin(), columns.end(), image.pixels + row * image.stride, columns.begin(),
                           [](uint16_t sum, uint8_t value) { return static_cast<uint16_t>(sum + value); });
        }
        const uint16_t *column = columns.data();
        for (size_t x = 0; x < width; ++x) {
            uint32_t red = count / 2, green = red, blue = red;
            for (size_t i = 0; i < across; ++i, column += 3) {
                red += column[0];
                green += column[1];
                blue += column[2];
            }
            for (const uint32_t sum : {red, green, blue}) *out++ = static_cast<uint8_t>(sum * share >> 24);
        }
    }
    return {store.data(), width, height, 3 * width};
}

}  // namespace

void resize(const captk_image &image, size_t side, uint8_t *out) {
    if (image.width == side && image.height == side) {
        for (size_t y = 0; y < side; ++y) out = std::copy_n(image.pixels + y * image.stride, 3 * side, out);
        return;
    }
    // The order of the passes changes the rounding. Pillow goes down first if that drops over twice as many lines.
    const bool down_first = image.height > side && image.height + side > 2 * image.width;
    std::vector<uint8_t> between((down_first ? image.width : image.height) * side * 3);
    if (down_first) {
        resize_across(resize_down(image, side, between.data()), side, out);
    } else {
        resize_down(resize_across(image, side, between.data()), side, out);
    }
}

void squeeze(const captk_image &image, const std::vector<Square> &squares, bool reduce) {
    if (!reduce) {
        for (const Square &square : squares) resize(image, square.side, square.out);
        return;
    }
    const Square &largest =
        *std::max_element(squares.begin(), squares.end(), [](Square a, Square b) { return a.side < b.side; });
    const size_t across = block_side(image.width, largest.side), down = block_side(image.height, largest.side);
    std::vector<uint8_t> store;
    resize(across * down > 1 ? averaged(image, across, down, store) : image, largest.side, largest.out);
    for (const Square &square : squares) {
        if (&square == &largest) continue;
        resize({largest.out, largest.side, largest.side, 3 * largest.side}, square.side, square.out);
    }
}

}  // namespace captk
