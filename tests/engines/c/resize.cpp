// resize WIDTH HEIGHT REDUCE IN OUT: the library's squeezing to 40 and 64 pixels, from one file of raw RGB to another.
#include "resize.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int, char **argv) {
    const size_t width = atol(argv[1]), height = atol(argv[2]);
    std::vector<uint8_t> in(width * height * 3), out((40 * 40 + 64 * 64) * 3);
    if (!freopen(argv[4], "rb", stdin) || !freopen(argv[5], "wb", stdout)) return 1;
    if (fread(in.data(), in.size(), 1, stdin) != 1) return 1;
    captk::squeeze({in.data(), width, height, 3 * width}, {{40, &out[0]}, {64, &out[40 * 40 * 3]}}, atoi(argv[3]));
    return fwrite(out.data(), out.size(), 1, stdout) != 1;
}
