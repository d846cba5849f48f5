// Checks that have passed, remembered in the user's cache folder.
#pragma once

#include <functional>
#include <string>

namespace captk {

// Run `check`, which throws if it fails, unless it has passed before for this `identity`.
// Where the cache cannot be written, as on a read-only device, it runs every time.
void check_once(const char *kind, const std::string &identity, const std::function<void()> &check);

}  // namespace captk
