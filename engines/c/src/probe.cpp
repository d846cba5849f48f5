#include "probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "cache.h"
#include "decode.h"
#include "error.h"

namespace captk {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a bundle's floats are little-endian");

template <class T>
std::vector<T> read_rows(const Bundle &bundle, const std::string &name, size_t row_length) {
    const std::string content = bundle.read(name);
    const size_t count = row_length * static_cast<size_t>(bundle.manifest.probe.photos);
    if (content.size() != count * sizeof(T)) throw damaged(bundle.manifest_path, " does not fit ", name);
    std::vector<T> values(count);
    std::memcpy(values.data(), content.data(), content.size());
    return values;
}

// |found - expected| / |expected| for one photo, whose memory tensors `expected` holds one after the other.
double drift_of(const Specs &specs, Backend &backend, int photo, const float *expected) {
    double error = 0, norm = 0;
    for (size_t i = 0; i < specs.size(); ++i) {
        const std::vector<float> found = backend.encoded(i);
        for (size_t at = specs[i].count(photo), end = specs[i].count(photo + 1); at < end; ++at, ++expected) {
            error += std::pow(static_cast<double>(found[at]) - *expected, 2);
            norm += std::pow(*expected, 2);
        }
    }
    return std::sqrt(error / norm);
}

void run_probe(const Bundle &bundle, const Variant &variant, Backend &backend) {
    const Probe &probe = bundle.manifest.probe;
    const Tensors &tensors = bundle.manifest.tensors;
    const Expected &expected = variant.expected;
    Pixels pixels;
    for (size_t i = 0; i < probe.pixels.size(); ++i) {
        pixels.push_back(read_rows<uint8_t>(bundle, probe.pixels[i], tensors.pixels[i].count(1)));
    }
    size_t row_length = 0;
    for (const TensorSpec &spec : tensors.memory) row_length += spec.count(1);
    const auto features = read_rows<float>(bundle, expected.features, row_length);

    if (probe.beam > backend.max_beam) {
        throw Error(CAPTK_UNAVAILABLE, "the probe needs a beam of ", probe.beam, "; run captk build-engine again");
    }
    captk_search_options options = CAPTK_SEARCH_DEFAULTS;
    options.beam = probe.beam;
    const char *const no_names[] = {"<name>", nullptr};  // Rounding would choose between two that are level.
    options.banned = no_names;
    Search search(bundle, backend, options);
    search.limits[2] = probe.beam;

    for (const int batch : std::set{1, std::min(probe.photos, backend.max_batch)}) {
        backend.encode(pixels, batch);
        const Beams beams = run_search(backend, search, probe.steps);
        const std::vector<float> name_scores = finding(tensors, backend, "name_score");
        for (int photo = 0; photo < batch; ++photo) {
            const auto row = static_cast<size_t>(photo);
            const double drift = drift_of(tensors.memory, backend, photo, &features[row * row_length]);
            const double best = beams.scores[row * static_cast<size_t>(probe.beam)];
            const double gap = std::abs(best + (name_scores.empty() ? 0 : name_scores[row] / 2) - expected.scores[row]);
            if (!(drift <= expected.feature_tolerance && gap <= expected.score_tolerance)) {  // NaN fails too.
                throw Error(CAPTK_UNAVAILABLE, variant.name, " failed its probe on ", backend.runtime, " at batch ",
                            batch, " (features off by ", drift, " and scores by ", gap, ", where ",
                            expected.feature_tolerance, " and ", expected.score_tolerance,
                            " are allowed); use another back end or precision");
            }
        }
    }
}

}  // namespace

void ensure_probed(const Bundle &bundle, const Variant &variant, Backend &backend) {
    // The manifest holds the hash of every file, so it stands for the whole bundle.
    const auto identity =
        concat(captk_version(), '\n', backend.runtime, '\n', variant.name, '\n', bundle.manifest_text);
    check_once("probes", identity, [&] { run_probe(bundle, variant, backend); });
}

}  // namespace captk
