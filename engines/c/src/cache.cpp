#include "cache.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "sha256.h"

namespace captk {
namespace {

namespace fs = std::filesystem;

fs::path variable(const char *name) {
    const char *value = std::getenv(name);
    return value ? value : "";
}

// The folder that Python uses on Linux. Empty for a process that has no home.
fs::path cache_folder() {
    if (const auto folder = variable("CAPTK_CACHE"); !folder.empty()) return folder;
    if (const auto folder = variable("XDG_CACHE_HOME"); folder.is_absolute()) return folder / "captk";
    if (const auto folder = variable("HOME"); folder.is_absolute()) return folder / ".cache" / "captk";
    return {};
}

}  // namespace

void check_once(const char *kind, const std::string &identity, const std::function<void()> &check) {
    const fs::path folder = cache_folder();
    if (folder.empty()) return check();
    const fs::path stamp = folder / kind / sha256_of(identity).substr(0, 32);
    std::error_code ignored;
    if (fs::exists(stamp, ignored)) return;
    check();
    fs::create_directories(stamp.parent_path(), ignored);
    std::ofstream{stamp};
}

}  // namespace captk
