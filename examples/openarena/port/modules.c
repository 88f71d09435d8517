// Gives the engine the game's two client modules, which are linked into the program.
//
// The engine expects to find each module in a file and load it. The linker's --wrap option sends
// those calls here. Every global symbol of a module has the module's name as a prefix.

#include <string.h>

#include "qcommon/q_shared.h"
#include "qcommon/qcommon.h"

typedef intptr_t (*system_call_t)(intptr_t number, ...);
typedef void dll_entry_t(system_call_t system_call);
typedef intptr_t vm_main_t(int command, int, int, int, int, int, int, int, int, int, int, int, int);

dll_entry_t cgame_dllEntry, ui_dllEntry;
vm_main_t cgame_vmMain, ui_vmMain;

typedef struct {
    const char *name;
    dll_entry_t *dll_entry;
    vm_main_t *vm_main;
} module_t;

static module_t modules[] = {
    {"cgame", cgame_dllEntry, cgame_vmMain},
    {"ui", ui_dllEntry, ui_vmMain},
};

static module_t *find_module(const char *name) {
    for (size_t i = 0; i < ARRAY_LEN(modules); i++) {
        if (strcmp(modules[i].name, name) == 0) return &modules[i];
    }
    return NULL;
}

// Reports a module as a native library whose path is its name.
int __wrap_FS_FindVM(void **cursor, char *path, int path_size, const char *name, int allow_native,
                     int force_native) {
    if (!find_module(name)) return -1;
    Q_strncpyz(path, name, path_size);
    return VMI_NATIVE;
}

void *__wrap_Sys_LoadGameDll(const char *path, vmMainProc *vm_main, system_call_t system_call) {
    module_t *module = find_module(path);
    if (!module) return NULL;
    module->dll_entry(system_call);
    *vm_main = module->vm_main;
    return module;
}

// A module stays in memory, so its variables keep their values when the engine starts it again.
void __wrap_Sys_UnloadDll(void *module) {}
