// Marks a place in the program's data, and one in its zeroed data. The linker lays variables out
// in the order of their files, so a module's are those between two copies of this file.

char DATA_MARK = 1;
char BSS_MARK;
