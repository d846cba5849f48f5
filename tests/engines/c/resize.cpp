// resize WIDTH HEIGHT SIDE IN OUT: the library's resizing, from one file of raw RGB to another.
#include "resize.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int, char **argv) {
    const size_t width = atol(argv[1]), height = atol(argv[2]), side = atol(argv[3]);
    std::vector<uint8_t> in(width * height * 3), out(side * side * 3);
    if (!freopen(argv[4], "rb", stdin) || !freopen(argv[5], "wb", stdout)) return 1;
    if (fread(in.data(), in.size(), 1, stdin) != 1) return 1;
    captk::resize({in.data(), width, height, 3 * width}, side, out.data());
    return fwrite(out.data(), out.size(), 1, stdout) != 1;
}
