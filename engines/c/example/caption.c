/* captk-caption [--precision P] BUNDLE IMAGE...: prints one caption a line. */
#include <captk.h>
#include <lcms2.h>
#include <stdio.h>
#include <string.h>
#include <vips/vips.h>

#define STRICT "fail_on=truncated"

/* Whether a thumbnail is large enough, and has the photo's shape to within rounding. */
static int stands_in(VipsImage *thumbnail, VipsImage *photo, int side) {
    double skew = (double)thumbnail->Xsize * photo->Ysize - (double)thumbnail->Ysize * photo->Xsize;
    return VIPS_MIN(thumbnail->Xsize, thumbnail->Ysize) >= side && thumbnail->Bands == photo->Bands &&
           VIPS_MAX(skew, -skew) <= 2.0 * VIPS_MAX(photo->Xsize, photo->Ysize);
}

/* The file, opened but not yet decoded. As in Python, that is a JPEG at reduced scale, or a HEIC's own thumbnail. */
static VipsImage *open_photo(VipsSource *source, const captk_info *model) {
    VipsImage *photo = vips_image_new_from_source(source, STRICT, NULL), *less = NULL;
    if (!photo) return NULL;
    const char *loader = vips_foreign_find_load_source(source);
    int side = model->image_size;
    if (vips_isprefix("VipsForeignLoadJpeg", loader)) {
        int shrink = 8, least = model->reduces ? side + side / 5 : VIPS_MAX(512, 2 * side);
        while (shrink > 1 && VIPS_MIN(photo->Xsize, photo->Ysize) / shrink < least) shrink /= 2;
        if (shrink > 1) less = vips_image_new_from_source(source, STRICT, "shrink", shrink, NULL);
    } else if (model->reduces && vips_isprefix("VipsForeignLoadHeif", loader)) {
        less = vips_image_new_from_source(source, STRICT, "thumbnail", TRUE, NULL);
        if (less && !stands_in(less, photo, side)) VIPS_UNREF(less);
    }
    if (less) g_object_unref(photo);
    return less ? less : photo;
}

/* From an RGB profile to sRGB, or NULL for any other. The last one is kept, as an album's photos share their profile:
 * libvips would take longer to make it again for each photo than to decode a small one. */
static cmsHTRANSFORM to_srgb(const void *profile, size_t size) {
    static GBytes *last;
    static cmsHTRANSFORM transform;
    if (last && g_bytes_get_size(last) == size && !memcmp(g_bytes_get_data(last, NULL), profile, size)) return transform;
    g_bytes_unref(last);
    last = g_bytes_new(profile, size);
    if (transform) cmsDeleteTransform(transform);
    cmsHPROFILE from = cmsOpenProfileFromMem(profile, (cmsUInt32Number)size), to = cmsCreate_sRGBProfile();
    transform = from ? cmsCreateTransform(from, TYPE_RGB_8, to, TYPE_RGB_8, INTENT_PERCEPTUAL, 0) : NULL;
    if (from) cmsCloseProfile(from);
    cmsCloseProfile(to);
    return transform;
}

/* The photo as upright 8-bit RGB on white, in memory, or NULL. `owner` frees it, and each stage on the way. */
static VipsImage *read_photo(VipsObject *owner, const char *path, const captk_info *model) {
    VipsImage **stage = (VipsImage **)vips_object_local_array(owner, 8);
    VipsSource *source = vips_source_new_from_file(path);
    if (!source) return NULL;
    vips_object_local(owner, source);
    if (!(stage[0] = open_photo(source, model))) return NULL;
    if ((double)stage[0]->Xsize * stage[0]->Ysize > CAPTK_MAX_PIXELS) {
        vips_error(NULL, "it has more than %d pixels; scale it down", CAPTK_MAX_PIXELS);
        return NULL;
    }
    if (vips_autorot(stage[0], &stage[1], NULL)) return NULL;
    VipsImage *upright = stage[1];
    const void *profile = NULL;
    size_t size = 0;
    if (vips_image_get_typeof(upright, VIPS_META_ICC_NAME))
        vips_image_get_blob(upright, VIPS_META_ICC_NAME, &profile, &size);
    cmsHTRANSFORM transform = profile && upright->Type == VIPS_INTERPRETATION_sRGB ? to_srgb(profile, size) : NULL;
    if (profile && !transform && !vips_icc_transform(upright, &stage[6], "srgb", "embedded", TRUE, NULL))
        upright = stage[6];
    vips_error_clear(); /* A damaged profile is no reason to lose the photo. */
    if (vips_colourspace(upright, &stage[2], VIPS_INTERPRETATION_sRGB, NULL)) return NULL;
    VipsArrayDouble *white = vips_array_double_newv(1, 255.0);
    int failed = vips_image_hasalpha(stage[2]) ? vips_flatten(stage[2], &stage[3], "background", white, NULL)
                                               : vips_copy(stage[2], &stage[3], NULL);
    vips_area_unref(VIPS_AREA(white));
    if (failed || vips_extract_band(stage[3], &stage[4], 0, "n", 3, NULL) || vips_cast_uchar(stage[4], &stage[5], NULL))
        return NULL;
    if (!(stage[7] = vips_image_new_memory()) || vips_image_write(stage[5], stage[7])) return NULL;
    VipsPel *pixels = VIPS_IMAGE_ADDR(stage[7], 0, 0);
    if (transform) cmsDoTransform(transform, pixels, pixels, (cmsUInt32Number)VIPS_IMAGE_N_PELS(stage[7]));
    return stage[7];
}

/* Prints the photo's caption, or says why not and returns 1. */
static int caption_file(captk_captioner *captioner, const char *path) {
    VipsImage *owner = vips_image_new();
    VipsImage *photo = read_photo(VIPS_OBJECT(owner), path, captk_describe(captioner));
    const char *fault = photo ? NULL : vips_error_buffer();
    if (photo) {
        captk_image image = {VIPS_IMAGE_ADDR(photo, 0, 0), photo->Xsize, photo->Ysize, VIPS_IMAGE_SIZEOF_LINE(photo)};
        captk_result result;
        if (captk_caption(captioner, &image, 1, NULL, &result) == CAPTK_OK) {
            puts(result.text);
            if (result.confidence < 0.5f) fprintf(stderr, "unsure of %s (confidence %.2f)\n", path, result.confidence);
        } else {
            fault = captk_last_error();
        }
    }
    if (fault) fprintf(stderr, "cannot caption %s: %.*s\n", path, (int)strcspn(fault, "\n"), fault);
    vips_error_clear();
    g_object_unref(owner);
    return fault != NULL;
}

int main(int argc, char **argv) {
    captk_open_options options = CAPTK_OPEN_DEFAULTS;
    int next = 1;
    if (argc > 2 && strcmp(argv[1], "--precision") == 0) {
        options.precision = argv[2];
        next = 3;
    }
    if (argc - next < 2 || argv[next][0] == '-') {
        int asked = argc == 2 && strcmp(argv[1], "--help") == 0;
        fputs("usage: captk-caption [--precision auto|fp32|fp16|int8] BUNDLE IMAGE...\n", asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    if (VIPS_INIT(argv[0])) vips_error_exit(NULL);
    vips_cache_set_max(0);   /* Each photo is read once. */
    vips_concurrency_set(1); /* Decoding is serial, and further threads only slowed it. */
    setvbuf(stdout, NULL, _IOLBF, 0);

    captk_captioner *captioner;
    captk_status status = captk_open(argv[next++], &options, &captioner);
    if (status != CAPTK_OK) {
        fprintf(stderr, "%s\n", captk_last_error());
        return status == CAPTK_BAD_ARGUMENT ? 2 : 1;
    }
    int failed = 0;
    while (next < argc) failed |= caption_file(captioner, argv[next++]);
    captk_close(captioner);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("cannot write the captions");
        return 1;
    }
    return failed;
}
