// What the interpreter's shared library offers: to runtime.cpp, and through ctypes to library.py.
#pragma once

#pragma GCC visibility push(default)
extern "C" {

void sass_add_kernel(int architecture, const char* name, const char* listing);
void sass_use_card(int architecture, bool is_timed);
int sass_multiprocessors();

// Runs the kernel with this mangled name to its end, or notes a fault and returns false.
bool sass_launch(const char* name, int blocks, int threads, int dynamic_shared_bytes,
                 bool is_cooperative, void** arguments);
void sass_note_fault(const char* fault);

// Each gives a line for what has happened since it was last called, valid until the next call. A
// launch's line has its kernel's name, blocks, threads, cycles and warp instructions.
const char* sass_take_faults();
const char* sass_take_launches();
}
#pragma GCC visibility pop
