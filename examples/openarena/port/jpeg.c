// Stands in for the renderer's JPEG code, which needs libjpeg. It reads with stb_image, and does
// not write.

#include "renderercommon/tr_common.h"

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_NO_STDIO
#include <stb_image.h>

enum { RGBA = 4 };

// Leaves *pixels null if there is no such image. The renderer frees the pixels with ri.Free.
void R_LoadJPG(const char *path, byte **pixels, int *width, int *height) {
    *pixels = NULL;
    void *file;
    long file_size = ri.FS_ReadFile(path, &file);
    if (!file) return;

    byte *decoded = stbi_load_from_memory(file, file_size, width, height, NULL, RGBA);
    ri.FS_FreeFile(file);
    if (!decoded) {
        ri.Printf(PRINT_WARNING, "Cannot decode %s: %s\n", path, stbi_failure_reason());
        return;
    }

    int size = *width * *height * RGBA;
    *pixels = ri.Malloc(size);
    memcpy(*pixels, decoded, size);
    stbi_image_free(decoded);
}

void RE_SaveJPG(char *path, int quality, int width, int height, byte *pixels, int padding) {
    ri.Printf(PRINT_WARNING, "This build cannot write JPEG files.\n");
}

size_t RE_SaveJPGToBuffer(byte *out, size_t out_size, int quality, int width, int height,
                          byte *pixels, int padding) {
    return 0;
}
