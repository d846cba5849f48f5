// threads ROOT: prints the thread count that the library takes, with /proc and /sys under ROOT.
#include "threads.h"

#include <cstdio>

int main(int, char **argv) { return std::printf("%d\n", captk::thread_count(0, argv[1])) < 0; }
