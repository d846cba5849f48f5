/* captk-caption [--precision P] BUNDLE IMAGE...: prints one caption a line. */
#include <captk.h>
#include <stdio.h>
#include <string.h>
#include <vips/vips.h>

/* The file, opened but not yet decoded. A large JPEG is decoded at reduced scale, as it is in Python. */
static VipsImage *open_photo(VipsSource *source, int model_size) {
    VipsImage *image = vips_image_new_from_source(source, "fail_on=truncated", NULL);
    if (!image || !vips_isprefix("VipsForeignLoadJpeg", vips_foreign_find_load_source(source))) return image;
    int shrink = 8, room = VIPS_MIN(image->Xsize, image->Ysize) / VIPS_MAX(512, 2 * model_size);
    while (shrink > 1 && shrink > room) shrink /= 2;
    g_object_unref(image);
    return vips_image_new_from_source(source, "fail_on=truncated", "shrink", shrink, NULL);
}

/* The photo as upright 8-bit RGB on white, in memory, or NULL. `owner` frees it, and each stage on the way. */
static VipsImage *read_photo(VipsObject *owner, const char *path, int model_size) {
    VipsImage **stage = (VipsImage **)vips_object_local_array(owner, 7);
    VipsSource *source = vips_source_new_from_file(path);
    if (!source) return NULL;
    vips_object_local(owner, source);
    if (!(stage[0] = open_photo(source, model_size))) return NULL;
    if ((double)stage[0]->Xsize * stage[0]->Ysize > CAPTK_MAX_PIXELS) {
        vips_error(NULL, "it has more than %d pixels; scale it down", CAPTK_MAX_PIXELS);
        return NULL;
    }
    if (vips_autorot(stage[0], &stage[1], NULL)) return NULL;
    VipsImage *upright = stage[1];
    if (vips_image_get_typeof(upright, VIPS_META_ICC_NAME) &&
        !vips_icc_transform(upright, &stage[6], "srgb", "embedded", TRUE, NULL))
        upright = stage[6];
    vips_error_clear(); /* A damaged profile is no reason to lose the photo. */
    if (vips_colourspace(upright, &stage[2], VIPS_INTERPRETATION_sRGB, NULL)) return NULL;
    VipsArrayDouble *white = vips_array_double_newv(1, 255.0);
    int failed = vips_image_hasalpha(stage[2]) ? vips_flatten(stage[2], &stage[3], "background", white, NULL)
                                               : vips_copy(stage[2], &stage[3], NULL);
    vips_area_unref(VIPS_AREA(white));
    if (failed || vips_extract_band(stage[3], &stage[4], 0, "n", 3, NULL) || vips_cast_uchar(stage[4], &stage[5], NULL))
        return NULL;
    return vips_image_wio_input(stage[5]) ? NULL : stage[5];
}

/* Prints the photo's caption, or says why not and returns 1. */
static int caption_file(captk_captioner *captioner, const char *path) {
    VipsImage *owner = vips_image_new();
    VipsImage *photo = read_photo(VIPS_OBJECT(owner), path, captk_describe(captioner)->image_size);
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
    vips_cache_set_max(0); /* Each photo is read once. */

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
