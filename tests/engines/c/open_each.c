/* open_each BUNDLE...: opens each, captions a pixel, and prints the status with the runtime or a message on a line. */
#include <captk.h>
#include <stdio.h>

int main(int argc, char **argv) {
    const uint8_t pixel[3] = {200, 30, 30};
    const captk_image image = {pixel, 1, 1, 3};
    for (int i = 1; i < argc; ++i) {
        captk_captioner *captioner;
        captk_result result;
        captk_status status = captk_open(argv[i], NULL, &captioner);
        if (status == CAPTK_OK) status = captk_caption(captioner, &image, 1, NULL, &result);
        printf("%d %s\n", status, status == CAPTK_OK ? captk_describe(captioner)->runtime : captk_last_error());
        captk_close(captioner);
    }
    return 0;
}
