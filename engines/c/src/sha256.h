// SHA-256, in lower-case hexadecimal.
#pragma once

#include <istream>
#include <string>

namespace captk {

std::string sha256_of(std::istream &content);
std::string sha256_of(const std::string &text);

}  // namespace captk
