// The one exception that the library throws. api.cpp turns it into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "captk.h"

namespace captk {

template <class... Parts>
std::string concat(const Parts &...parts) {
    std::ostringstream text;
    text.imbue(std::locale::classic());
    (text << ... << parts);
    return text.str();
}

struct Error : std::runtime_error {
    template <class... Parts>
    explicit Error(captk_status code, const Parts &...parts) : std::runtime_error(concat(parts...)), status(code) {}
    captk_status status;
};

template <class... Parts>
Error damaged(const Parts &...parts) {
    return Error(CAPTK_BAD_BUNDLE, parts..., "; copy the bundle again, or rebuild it with captk export");
}

}  // namespace captk
