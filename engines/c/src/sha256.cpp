#include "sha256.h"

#include <openssl/evp.h>

#include <memory>
#include <vector>

#include "error.h"

namespace captk {

std::string sha256_of(std::istream &content) {
    const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    bool ok = context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr);
    std::vector<char> block(1 << 16);
    while (ok && content) {
        content.read(block.data(), static_cast<std::streamsize>(block.size()));
        ok = EVP_DigestUpdate(context.get(), block.data(), static_cast<size_t>(content.gcount()));
    }
    unsigned char digest[32];
    if (!ok || !EVP_DigestFinal_ex(context.get(), digest, nullptr)) {
        throw Error(CAPTK_FAILED, "OpenSSL cannot compute SHA-256; check its installation");
    }
    std::string hex;
    for (const unsigned char byte : digest) hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return hex;
}

std::string sha256_of(const std::string &text) {
    std::istringstream content(text);
    return sha256_of(content);
}

}  // namespace captk
