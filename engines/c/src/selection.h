// Choosing a back end and a precision: the fastest that is trusted and passes its probe, or the one asked for.
#pragma once

#include "backend.h"

namespace captk {

struct Selection {
    std::unique_ptr<Backend> backend;
    const char *backend_name, *precision;
    std::string passed_over;  // Why each faster route was not taken, one a line.
};

Selection select(const Bundle &bundle, const captk_open_options &options);

}  // namespace captk
