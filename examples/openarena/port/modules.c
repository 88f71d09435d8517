// Gives the engine the game's three modules, which are linked into the program.
//
// The engine expects to find each module in a file and load it. The linker's --wrap option sends
// those calls here. Every global symbol of a module has the module's name as a prefix.

#include <stdlib.h>
#include <string.h>

#include "qcommon/q_shared.h"
#include "qcommon/qcommon.h"

typedef intptr_t (*system_call_t)(intptr_t number, ...);
typedef void dll_entry_t(system_call_t system_call);
typedef intptr_t vm_main_t(int command, int, int, int, int, int, int, int, int, int, int, int, int);

// The memory between two marks of boundary.c.
typedef struct {
    char *start, *end;
} span_t;

typedef struct {
    const char *name;
    dll_entry_t *dll_entry;
    vm_main_t *vm_main;
    span_t data, bss;
    char *initial_data;
} module_t;

#define DECLARE(name)            \
    dll_entry_t name##_dllEntry; \
    vm_main_t name##_vmMain;     \
    extern char name##_data_start[], name##_data_end[], name##_bss_start[], name##_bss_end[];

#define DESCRIBE(name)                                                            \
    {#name, name##_dllEntry, name##_vmMain, {name##_data_start, name##_data_end}, \
     {name##_bss_start, name##_bss_end}}

DECLARE(cgame)
DECLARE(qagame)
DECLARE(ui)

static module_t modules[] = {DESCRIBE(cgame), DESCRIBE(qagame), DESCRIBE(ui)};

static module_t *find_module(const char *name) {
    for (size_t i = 0; i < ARRAY_LEN(modules); i++) {
        if (strcmp(modules[i].name, name) == 0) return &modules[i];
    }
    return NULL;
}

static size_t size_of(span_t span) {
    if (span.end <= span.start) Com_Error(ERR_FATAL, "The linker has reordered a module's variables");
    return span.end - span.start;
}

// The engine loads a module afresh for each map, and the game relies on that to reset its variables.
static void reset_variables(module_t *module) {
    size_t size = size_of(module->data);
    if (!module->initial_data) {
        module->initial_data = malloc(size);
        if (!module->initial_data) Com_Error(ERR_FATAL, "No memory for the %s module", module->name);
        memcpy(module->initial_data, module->data.start, size);
    }
    memcpy(module->data.start, module->initial_data, size);
    memset(module->bss.start, 0, size_of(module->bss));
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
    reset_variables(module);
    module->dll_entry(system_call);
    *vm_main = module->vm_main;
    return module;
}

// A module is part of the program, and so stays in memory.
void __wrap_Sys_UnloadDll(void *module) {}
