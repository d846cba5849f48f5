// Left to itself, ONNX Runtime starts a thread for each core of the whole machine, and pins it there.
#include "threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <fstream>
#include <set>

namespace captk {
namespace {

constexpr long MOST_THREADS = 1024;

std::string first_line(const std::string &path) {
    std::string line;
    std::getline(std::ifstream(path), line);
    return line;
}

// "QUOTA PERIOD" as whole CPUs, rounded up. A quota of "max" or -1 is none.
long cpus_in(const std::string &text) {
    char *rest = nullptr;
    const long quota = std::strtol(text.c_str(), &rest, 10), period = std::strtol(rest, nullptr, 10);
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

// The tightest quota of this process's control group and those above it, in either version of cgroups. A container
// sees its own group at the top, whatever path /proc gives.
long quota(const std::string &root) {
    long least = LONG_MAX;
    std::ifstream groups(root + "/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {  // ID:CONTROLLERS:PATH
        const size_t first = line.find(':'), second = line.find(':', first + 1);
        if (second == std::string::npos) continue;
        const std::string controllers = line.substr(first + 1, second - first - 1);
        if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
        const std::string top = root + "/sys/fs/cgroup/" + controllers, path = line.substr(second + 1) + "/";
        for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
            const std::string files = top + path.substr(0, end) + "/cpu.";
            least = std::min({least, cpus_in(first_line(files + "max")),
                              cpus_in(first_line(files + "cfs_quota_us") + " " + first_line(files + "cfs_period_us"))});
        }
    }
    return least;
}

// Two hardware threads of one core count once, as they do for the runtime.
long cores_among(const cpu_set_t &cpus, const std::string &root) {
    std::set<std::string> cores;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!CPU_ISSET(cpu, &cpus)) continue;
        const std::string name = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
        const std::string siblings = first_line(name + "/topology/thread_siblings_list");
        cores.insert(siblings.empty() ? name : siblings);
    }
    return static_cast<long>(cores.size());
}

}  // namespace

int thread_count(int asked, const std::string &root) {
    if (asked) return asked;
    const char *variable = std::getenv("OMP_NUM_THREADS");
    long threads = variable ? std::strtol(variable, nullptr, 10) : 0;
    if (threads < 1) {
        const long online = sysconf(_SC_NPROCESSORS_ONLN), paid_for = quota(root);
        cpu_set_t allowed;
        const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
        if (paid_for >= online && (!known || CPU_COUNT(&allowed) >= online)) return 0;
        threads = known ? std::min(paid_for, cores_among(allowed, root)) : paid_for;
    }
    return static_cast<int>(std::min(threads, MOST_THREADS));
}

}  // namespace captk
