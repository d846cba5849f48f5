// How many threads a CPU runtime should start.
#pragma once

#include <string>

namespace captk {

// `asked`, or else OMP_NUM_THREADS, or else what `taskset` and the container's quota leave to this process. 0 where
// nothing limits it, which leaves the choice to the runtime. /proc and /sys are looked for under `root`.
int thread_count(int asked, const std::string &root = "");

}  // namespace captk
