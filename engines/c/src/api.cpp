// The C boundary: arguments are checked here, and no exception gets past it.
#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstring>

#include "captk.h"
#include "decode.h"
#include "error.h"
#include "selection.h"

using captk::Error;

struct captk_captioner {
    captk_captioner(const char *folder, const captk_open_options &options)
        : bundle(folder), chosen(captk::select(bundle, options)) {
        info.struct_size = sizeof info;
        info.backend = chosen.backend_name;
        info.precision = chosen.precision;
        info.runtime = chosen.backend->runtime.c_str();
        info.passed_over = chosen.passed_over.c_str();
        for (const auto &spec : bundle.manifest.tensors.pixels) {
            info.image_size = std::max(info.image_size, static_cast<int32_t>(spec.shape[1]));
        }
        info.max_length = bundle.manifest.max_length();
        info.max_beam = chosen.backend->max_beam;
        info.max_batch = chosen.backend->max_batch;
        info.reduces = bundle.manifest.reduces;
    }

    const captk::Bundle bundle;
    const captk::Selection chosen;
    captk_info info{};
    std::vector<captk::Caption> captions;  // What the last results point into.
};

namespace {

constexpr int MAX_THREADS = 1024;
// Callers hold arrays of results, so its size is part of the ABI.
static_assert(sizeof(void *) != 8 || sizeof(captk_result) == 16);

thread_local char last_error[2048];  // Fixed, so that running out of memory can be reported too.

captk_status fail(captk_status status, const char *message) noexcept {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    std::replace(std::begin(last_error), std::end(last_error), '\n', ' ');
    return status;
}

template <class Work>
captk_status guarded(Work work) noexcept {
    try {
        work();
        return CAPTK_OK;
    } catch (const Error &error) {
        return fail(error.status, error.what());
    } catch (const std::bad_alloc &) {
        return fail(CAPTK_OUT_OF_MEMORY, "out of memory; use a smaller batch, beam or model");
    } catch (const std::exception &error) {
        return fail(CAPTK_FAILED, error.what());
    } catch (...) {
        return fail(CAPTK_FAILED, "the runtime failed, and gave no reason");
    }
}

void require_pointer(const void *pointer, const char *name) {
    if (!pointer) throw Error(CAPTK_BAD_ARGUMENT, name, " is NULL");
}

// A caller built against an older header has a shorter struct. The fields that it lacks keep their defaults.
template <class Options>
Options given_or(const Options *given, Options options, std::initializer_list<size_t> offsets, const char *macro) {
    if (!given) return options;
    size_t size = 0;
    std::memcpy(&size, given, sizeof size);
    if (size != sizeof(Options) && std::find(offsets.begin(), offsets.end(), size) == offsets.end()) {
        throw Error(CAPTK_BAD_ARGUMENT, "the options' struct_size is ", size, ", where this library's is ",
                    sizeof(Options), "; start from ", macro, ", with a captk.h no newer than the library");
    }
    std::memcpy(&options, given, size);
    return options;
}

// Each lists where its fields begin, since a shorter struct ends where one of them would have begun.
captk_open_options completed(const captk_open_options *given) {
    using T = captk_open_options;
    return given_or<T>(given, CAPTK_OPEN_DEFAULTS,
                       {offsetof(T, backend), offsetof(T, precision), offsetof(T, threads), offsetof(T, device)},
                       "CAPTK_OPEN_DEFAULTS");
}

captk_search_options completed(const captk_search_options *given) {
    using T = captk_search_options;
    return given_or<T>(given, CAPTK_SEARCH_DEFAULTS,
                       {offsetof(T, beam), offsetof(T, min_length), offsetof(T, max_length), offsetof(T, banned)},
                       "CAPTK_SEARCH_DEFAULTS");
}

void check_image(const captk_image &image, size_t index) {
    if (!image.pixels) throw Error(CAPTK_BAD_ARGUMENT, "the pixels of image ", index, " are NULL");
    if (!image.width || !image.height || image.width > CAPTK_MAX_SIDE || image.height > CAPTK_MAX_SIDE ||
        image.width * image.height > CAPTK_MAX_PIXELS) {
        throw Error(CAPTK_BAD_ARGUMENT, "image ", index, " is ", image.width, " by ", image.height,
                    "; a side must be from 1 to ", CAPTK_MAX_SIDE, ", and the whole ", CAPTK_MAX_PIXELS,
                    " pixels at most");
    }
    if (image.stride < 3 * image.width || image.stride > CAPTK_MAX_STRIDE) {
        throw Error(CAPTK_BAD_ARGUMENT, "the stride of image ", index, " is ", image.stride, "; it must be from ",
                    3 * image.width, " to ", CAPTK_MAX_STRIDE, " bytes");
    }
}

}  // namespace

captk_status captk_open(const char *folder, const captk_open_options *options, captk_captioner **captioner) {
    return guarded([&] {
        require_pointer(captioner, "captioner");
        *captioner = nullptr;
        require_pointer(folder, "folder");
        if (!*folder) throw Error(CAPTK_BAD_ARGUMENT, "folder is empty; name the bundle's folder");
        const auto asked = completed(options);
        if (asked.threads < 0 || asked.threads > MAX_THREADS) {
            throw Error(CAPTK_BAD_ARGUMENT, "threads must be from 0 to ", MAX_THREADS, ", not ", asked.threads);
        }
        if (asked.device < 0) throw Error(CAPTK_BAD_ARGUMENT, "device must be 0 or more, not ", asked.device);
        *captioner = new captk_captioner(folder, asked);
    });
}

captk_status captk_caption(captk_captioner *captioner, const captk_image *images, size_t count,
                           const captk_search_options *options, captk_result *results) {
    return guarded([&] {
        require_pointer(captioner, "captioner");
        require_pointer(images, "images");
        require_pointer(results, "results");
        if (count < 1 || count > CAPTK_MAX_IMAGES) {
            throw Error(CAPTK_BAD_ARGUMENT, "count must be from 1 to ", CAPTK_MAX_IMAGES, ", not ", count);
        }
        for (size_t i = 0; i < count; ++i) check_image(images[i], i);
        captk::Backend &backend = *captioner->chosen.backend;
        const auto asked = completed(options);
        const captk::Search search(captioner->bundle, backend, asked);
        captioner->captions = captk::caption(captioner->bundle, backend, images, count, search);
        for (const auto &[text, score, confidence] : captioner->captions) *results++ = {text.c_str(), score, confidence};
    });
}

const captk_info *captk_describe(const captk_captioner *captioner) { return captioner ? &captioner->info : nullptr; }

void captk_close(captk_captioner *captioner) { delete captioner; }

const char *captk_last_error() { return last_error; }

const char *captk_version() { return CAPTK_VERSION; }
