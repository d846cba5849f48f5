/* captk: caption photos and camera frames from a bundle, with no Python. C99, and usable from C++.
 *
 *     captk_frame frame = CAPTK_FRAME_DEFAULTS;
 *     frame.format = CAPTK_BGR;
 *     frame.width = width;
 *     frame.height = height;
 *     frame.pixels.data = data;
 *     frame.pixels.size = size;
 *     frame.pixels.stride = stride;
 *
 *     captk_captioner *captioner = NULL;
 *     captk_result result;
 *     if (captk_open("bundle", NULL, &captioner) == CAPTK_OK &&
 *         captk_caption_frames(captioner, &frame, 1, NULL, &result) == CAPTK_OK)
 *         puts(result.text);
 *     else
 *         fprintf(stderr, "%s\n", captk_last_error());
 *     captk_close(captioner);
 *
 * Ownership. What you pass in stays yours, and is not used once the call has returned. Every pointer that the library
 * returns is the library's: never free one. Each function says how long its pointers last.
 *
 * Threads. One thread at a time may use a captioner, which need not be the thread that opened it. Different captioners
 * share nothing, so open one for each thread that captions.
 *
 * Errors. No function throws, aborts or prints. A captioner stays usable after CAPTK_BAD_ARGUMENT.
 *
 * ABI. Within one major version only the structs that begin with `struct_size` grow, and only at their end. A
 * program built against an older captk.h keeps working: the options that it does not know take their defaults.
 * captk_result never grows: whatever else is known of a photo has a function of its own, such as captk_tags.
 */
#ifndef CAPTK_H
#define CAPTK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CAPTK_MAX_SIDE 65535       /* An image's width or height. */
#define CAPTK_MAX_PIXELS 268435456 /* Its width times its height. */
#define CAPTK_MAX_STRIDE 1048576
#define CAPTK_MAX_IMAGES 65536 /* In one call. */
#define CAPTK_MAX_BEAM 64

typedef enum captk_status {
    CAPTK_OK = 0,
    CAPTK_BAD_ARGUMENT = 1,
    CAPTK_BAD_BUNDLE = 2,   /* A file is missing, or is not as the manifest says. */
    CAPTK_NEWER_BUNDLE = 3, /* Its format needs a newer library. */
    CAPTK_UNAVAILABLE = 4,  /* This build, machine or bundle cannot run what was asked for, or it failed its probe. */
    CAPTK_OUT_OF_MEMORY = 5,
    CAPTK_FAILED = 6 /* The runtime or the device failed. Close the captioner. */
} captk_status;

typedef struct captk_captioner captk_captioner;

/* Start from CAPTK_OPEN_DEFAULTS. */
typedef struct captk_open_options {
    size_t struct_size;
    const char *backend;   /* "auto" (or NULL), "tensorrt" or "onnxruntime". One that is named never falls back. */
    const char *precision; /* "auto" (or NULL), "fp32", "fp16" or "int8". */
    int32_t threads;       /* For ONNX Runtime. 0: OMP_NUM_THREADS, or one a core that the process may use. */
    int32_t device;        /* For TensorRT: the CUDA device. A call leaves the thread's current device as it was. */
} captk_open_options;
#define CAPTK_OPEN_DEFAULTS \
    { sizeof(captk_open_options), NULL, NULL, 0, 0 }

/* Start from CAPTK_SEARCH_DEFAULTS. */
typedef struct captk_search_options {
    size_t struct_size;
    int32_t beam;              /* 1 is greedy. */
    int32_t min_length;        /* In words. */
    int32_t max_length;        /* 0: the most that the model says. */
    const char *const *banned; /* NULL, or words not to say, ended by NULL. UTF-8 in NFC, in either case. */
} captk_search_options;
#define CAPTK_SEARCH_DEFAULTS \
    { sizeof(captk_search_options), 3, 1, 0, NULL }

/* Each is named for the order of its bytes in memory. Its value is that of the V4L2 format beside it. */
enum captk_format {
    CAPTK_RGB = 0x33424752,  /* RGB24 */
    CAPTK_BGR = 0x33524742,  /* BGR24 */
    CAPTK_RGBA = 0x34324241, /* RGBA32. Alpha is not premultiplied. What is transparent is shown on white. */
    CAPTK_BGRA = 0x34325241, /* ABGR32. Likewise. */
    CAPTK_RGBX = 0x34324258, /* RGBX32. The fourth byte is ignored. */
    CAPTK_BGRX = 0x34325258, /* XBGR32. Likewise. */
    CAPTK_NV12 = 0x3231564e, /* NV12. A plane of Y, and one with Cb then Cr for each 2 by 2 pixels. */
    CAPTK_YUYV = 0x56595559  /* YUYV. Y, Cb, Y, Cr for each 2 pixels of a row. */
};

/* How NV12 and YUYV encode colour. The values are those of V4L2's `ycbcr_enc` and `quantization`. Its 0, "default",
 * is refused, because what that means depends on the `colorspace`. */
enum captk_matrix { CAPTK_BT601 = 1, CAPTK_BT709 = 2 };
enum captk_range { CAPTK_FULL_RANGE = 1, CAPTK_LIMITED_RANGE = 2 /* Y runs from 16 to 235. */ };

/* Rows from the top. The last needs no padding. */
typedef struct captk_plane {
    const uint8_t *data;
    size_t size;   /* How many bytes may be read from `data`. */
    size_t stride; /* Bytes from the start of one row to the next. */
} captk_plane;

/* An upright picture of any size. Start from CAPTK_FRAME_DEFAULTS, and set the format, both sides and the planes. */
typedef struct captk_frame {
    size_t struct_size;
    uint32_t format; /* A captk_format. */
    uint32_t matrix; /* A captk_matrix. Only NV12 and YUYV use this and the range. */
    uint32_t range;  /* A captk_range. */
    size_t width;    /* In pixels. An odd side's chroma is rounded up. */
    size_t height;
    captk_plane pixels; /* For NV12, the Y plane. */
    captk_plane chroma; /* Only for NV12. */
} captk_frame;
#define CAPTK_FRAME_DEFAULTS \
    { sizeof(captk_frame), 0, CAPTK_BT601, CAPTK_LIMITED_RANGE, 0, 0, {NULL, 0, 0}, {NULL, 0, 0} }

/* Short for a frame in CAPTK_RGB: each pixel is three bytes, R then G then B. */
typedef struct captk_image {
    const uint8_t *pixels; /* stride * (height - 1) + 3 * width bytes are read at most. */
    size_t width;
    size_t height;
    size_t stride; /* Bytes from the start of one row to the next: 3 * width or more. */
} captk_image;

typedef struct captk_result {
    const char *text; /* UTF-8. Lasts until the captioner next captions, or is closed. */
    float score;      /* The sum of its words' log-probabilities. */
    float confidence; /* From 0 to 1, as docs/captioning.md defines it. NaN from a model without names. */
} captk_result;

/* What captk_open chose. */
typedef struct captk_info {
    size_t struct_size;
    const char *backend;
    const char *precision;
    const char *runtime;     /* Its release, and the device. */
    const char *passed_over; /* Why each faster choice was not taken, one a line. */
    int32_t image_size;      /* The side of the model's largest input. */
    int32_t max_length;
    int32_t max_beam;
    int32_t max_batch; /* How many images run together. A call may bring more. */
    /* Nonzero if a JPEG may be decoded at any scale that keeps 1.2 times image_size, and a thumbnail of image_size
     * may stand in for a photo. 0 for a model from 0.1.0, whose captions that would reword. */
    int32_t reduces;
    int32_t vector_length; /* How many floats captk_vector gives. 0 for a model without vectors. */
} captk_info;

/* Load the bundle in `folder`, check it and probe it. `options` may be NULL. On failure `*captioner` is NULL. */
captk_status captk_open(const char *folder, const captk_open_options *options, captk_captioner **captioner);

/* Caption `count` frames into `count` results. `options` may be NULL. On failure no result is written. */
captk_status captk_caption_frames(captk_captioner *captioner, const captk_frame *frames, size_t count,
                                  const captk_search_options *options, captk_result *results);

/* The same, for RGB images. */
captk_status captk_caption(captk_captioner *captioner, const captk_image *images, size_t count,
                           const captk_search_options *options, captk_result *results);

/* The unit vector of frame or image `index` of the last call that succeeded. Photos that are alike have a dot product
 * near 1. It lasts as long as the result's text. NULL for a model without vectors, or if there is no such result. */
const float *captk_vector(const captk_captioner *captioner, size_t index);

/* What is surely in that frame or image, surest first: UTF-8 strings, then NULL. They last as long as the result's
 * text. The list is empty for a model without tags. NULL if there is no such result. */
const char *const *captk_tags(const captk_captioner *captioner, size_t index);

/* Lasts, with its strings, until captk_close. NULL for NULL. */
const captk_info *captk_describe(const captk_captioner *captioner);

/* NULL is allowed. */
void captk_close(captk_captioner *captioner);

/* One line on this thread's last failure, or "". Never NULL. Lasts until the thread's next failure, or its end. */
const char *captk_last_error(void);

/* The library's release, such as "0.1.0". Lasts for ever. */
const char *captk_version(void);

#ifdef __cplusplus
}
#endif

#endif
