// Emscripten's exit leaves a main loop running, and does not tell the page. The linker's --wrap
// option sends the engine's calls here, so that quitting and fatal errors end the program.

#include <emscripten.h>

void __wrap_exit(int status) {
    emscripten_force_exit(status);
}
