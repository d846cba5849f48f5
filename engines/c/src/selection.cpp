#include "selection.h"

#include <set>

#include "error.h"
#include "probe.h"

namespace captk {
namespace {

// A back end with a variant that it runs.
struct Route {
    const char *backend, *precision, *variant, *how_to_get;
    decltype(&open_onnxruntime) open;
};

// Fastest first. On Turing INT8 is often slower than FP16, and nothing is timed here.
constexpr Route ROUTES[] = {
#ifdef CAPTK_WITH_TENSORRT
    {"tensorrt", "fp16", "fp16", "captk build-engine --fp16", open_tensorrt},
    {"tensorrt", "int8", "int8-gpu", "captk build-engine --int8", open_tensorrt},
#endif
#ifdef CAPTK_WITH_ONNXRUNTIME
    {"onnxruntime", "int8", "int8-cpu", "captk calibrate PHOTOS", open_onnxruntime},
    {"onnxruntime", "fp32", "fp32", "captk export", open_onnxruntime},
#endif
};

std::vector<Route> matching(const std::string &backend, const std::string &precision) {
    if (!std::set<std::string>{"auto", "tensorrt", "onnxruntime"}.count(backend)) {
        throw Error(CAPTK_BAD_ARGUMENT, "unknown back end ", backend, "; use one of auto, tensorrt, onnxruntime");
    }
    if (!std::set<std::string>{"auto", "fp32", "bf16", "fp16", "int8"}.count(precision)) {
        throw Error(CAPTK_BAD_ARGUMENT, "unknown precision ", precision, "; use one of auto, fp32, fp16, int8");
    }
    std::vector<Route> found;
    std::string offered;
    for (const Route &route : ROUTES) {
        offered += concat(offered.empty() ? "" : ", ", route.backend, ' ', route.precision);
        if ((backend == "auto" || backend == route.backend) && (precision == "auto" || precision == route.precision)) {
            found.push_back(route);
        }
    }
    if (found.empty()) {
        throw Error(CAPTK_UNAVAILABLE, "this build of the library does not run back end ", backend, " at precision ",
                    precision, "; it runs ", offered);
    }
    return found;
}

std::unique_ptr<Backend> open_route(const Bundle &bundle, const Route &route, bool needs_trust,
                                    const captk_open_options &options) {
    const Variant *variant = bundle.manifest.variant(route.variant);
    if (!variant && !bundle.manifest.device.empty()) {
        throw Error(CAPTK_UNAVAILABLE, bundle.folder, " was exported --for ", bundle.manifest.device,
                    ", without what this route runs");
    }
    if (!variant) {
        throw Error(CAPTK_UNAVAILABLE, bundle.folder, " has no ", route.variant, " variant; run ", route.how_to_get);
    }
    if (needs_trust && !variant->trusted(route.backend)) {
        const char *verdict = variant->checks.empty() ? " was never compared" : " failed its comparison";
        throw Error(CAPTK_UNAVAILABLE, variant->name, verdict,
                    " with FP32; see captk verify, or ask for its precision");
    }
    auto backend = route.open(bundle, *variant, options);
    ensure_probed(bundle, *variant, *backend);
    return backend;
}

}  // namespace

Selection select(const Bundle &bundle, const captk_open_options &options) {
    const std::string precision = options.precision ? options.precision : "auto";
    std::string passed_over, reason;
    for (const Route &route : matching(options.backend ? options.backend : "auto", precision)) {
        try {
            return {open_route(bundle, route, precision == "auto", options), route.backend, route.precision,
                    passed_over};
        } catch (const Error &error) {
            // A damaged file ends the search: the user should know of it.
            if (error.status != CAPTK_UNAVAILABLE && error.status != CAPTK_FAILED) throw;
            const std::string said = error.what(), line = said.substr(0, said.find('\n'));
            passed_over += concat(route.backend, ' ', route.variant, ": ", line, '\n');
            // The reason to mend is the last route's, of those that the bundle was meant for.
            if (reason.empty() || bundle.manifest.device.empty() || bundle.manifest.variant(route.variant)) reason = line;
        }
    }
    throw Error(CAPTK_UNAVAILABLE, reason);
}

}  // namespace captk
