// The probe: before a variant first runs on a machine and back end, it must reproduce its own stored results.
#pragma once

#include "backend.h"

namespace captk {

// Throw CAPTK_UNAVAILABLE unless it does, alone and in a batch. A pass is remembered in the user's cache.
void ensure_probed(const Bundle &bundle, const Variant &variant, Backend &backend);

}  // namespace captk
