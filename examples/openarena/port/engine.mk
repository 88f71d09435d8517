# Settings for ioquake3's Makefile, which reads this file as Makefile.local.
# Paths are relative to the engine's source. `build` puts all that they name beside it.

BUILD_DIR = ../engine
CLIENTBIN = openarena

# With BUILD_STANDALONE=1 the client lacks the legacy protocol, which OpenArena's servers speak.
BUILD_STANDALONE = 0
BUILD_GAME_QVM = 0

USE_CODEC_OPUS = 0
USE_CODEC_VORBIS = 0
USE_CURL = 0
USE_MUMBLE = 0
USE_OPENAL = 0
USE_VOIP = 0

# Debian removes the engine's copies of zlib and libjpeg.
USE_INTERNAL_LIBS = 0
ZLIB_CFLAGS = -I../zlib
ZLIB_LIBS = $(wildcard ../objects/zlib/*.o)
JPEG_CFLAGS = -isystem ../include
JPEG_LIBS =

# emcc takes longer to start than most files take to compile, so clang compiles them, with emcc's flags.
CLANG := $(shell em-config LLVM_ROOT)/clang $(shell emcc --cflags -sUSE_SDL=2)
%.o: CC = $(CLANG)
%.o: override CLIENT_CFLAGS := $(filter-out -s USE_SDL=2,$(CLIENT_CFLAGS))

$(B)/renderergl2/tr_image_jpg.o: ../port/jpeg.c
	$(CC) $(CFLAGS) $(CLIENT_CFLAGS) $(OPTIMIZE) -Icode -c $< -o $@

# Each module's files go between its two copies of boundary.c.
module = ../objects/$(1)-start.o $(wildcard ../objects/$(1)/*.o) ../objects/$(1)-end.o
CLIENT_LIBS += $(foreach name,cgame qagame ui,$(call module,$(name)))

# The linker sends the engine's search for its game modules to modules.c, and its exit to exit.c.
CLIENT_LIBS += $(wildcard ../objects/port/*.o)
LDFLAGS += -Wl,--wrap=FS_FindVM,--wrap=Sys_LoadGameDll,--wrap=Sys_UnloadDll,--wrap=exit

# From -O2 the link runs wasm-opt, and conda-forge's is too old for its Emscripten. The objects are
# optimized all the same. There is no C++, so its libraries need not be built.
LDFLAGS += -O1 -sDEFAULT_TO_CXX=0

# The page writes the game's data, calls main, and may slow the main loop.
LDFLAGS += -sTOTAL_MEMORY=512MB -sENVIRONMENT=web -sINVOKE_RUN=0
LDFLAGS += -sEXPORTED_RUNTIME_METHODS=FS,callMain
LDFLAGS += -sEXPORTED_FUNCTIONS=_main,_emscripten_set_main_loop_timing
