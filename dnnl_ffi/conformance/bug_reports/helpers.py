"""The C functions that programs are made of. A program gets only those that it uses."""

from __future__ import annotations

import re
from string import Template

START = """\
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "oneapi/dnnl/dnnl.h"

#define SET_UP(call) require(call, #call, 77)
#define RUN(call) require(call, #call, 1)
static void require(dnnl_status_t status, const char *call, int exit_status) {
    if (status == dnnl_success) return;
    printf("status %d from %s\\n", status, call);
    exit(exit_status);
}

static dnnl_engine_t engine;
static dnnl_stream_t stream;
static int failed;
"""

# For each generation of the API, what the functions below have to spell differently.
_SPELLINGS = {
    2: {
        "desc": "const dnnl_memory_desc_t *",
        "cursor": "dnnl_primitive_desc_iterator_t",
        "current": "dnnl_primitive_desc_iterator_fetch(cursor)",
        "next": "dnnl_primitive_desc_iterator_next(cursor)",
        "row_major": """\
*is_s32 = of.desc->data_type == dnnl_s32;
    dnnl_memory_desc_t *desc = malloc(sizeof *desc);
    dnnl_data_type_t type = *is_s32 ? dnnl_s32 : dnnl_f32;
    SET_UP(dnnl_memory_desc_init_by_strides(desc, of.desc->ndims, of.desc->dims, type, NULL));""",
    },
    3: {
        "desc": "const_dnnl_memory_desc_t ",
        "cursor": "dnnl_primitive_desc_t",
        "current": "cursor",
        "next": "dnnl_primitive_desc_next_impl(cursor)",
        "row_major": """\
int ndims;
    dnnl_dims_t *dims;
    dnnl_data_type_t type;
    dnnl_memory_desc_t desc;
    SET_UP(dnnl_memory_desc_query(of.desc, dnnl_query_ndims_s32, &ndims));
    SET_UP(dnnl_memory_desc_query(of.desc, dnnl_query_dims, &dims));
    SET_UP(dnnl_memory_desc_query(of.desc, dnnl_query_data_type, &type));
    *is_s32 = type == dnnl_s32;
    SET_UP(dnnl_memory_desc_create_with_strides(&desc, ndims, *dims, *is_s32 ? dnnl_s32 : dnnl_f32, NULL));""",
    },
}

# Each may use those before it.
_FUNCTIONS = {
    "kernel_name": """\
static const char *kernel_name(const_dnnl_primitive_desc_t pd) {
    const char *name;
    SET_UP(dnnl_primitive_desc_query(pd, dnnl_query_impl_info_str, 0, &name));
    return name;
}
""",
    "find_kernel": """\
/* Walk on to a kernel that the library does not choose by itself. */
static dnnl_primitive_desc_t find_kernel($cursor cursor, const char *name, int namesakes_before) {
    while (strcmp(kernel_name($current), name) || namesakes_before--)
        SET_UP($next);
    return $current;
}
""",
    "list_kernels": """\
static int list_kernels($cursor cursor) {
    int count = 0;
    do printf("offered: %s\\n", kernel_name($current));
    while (++count < 100 && $next == dnnl_success);
    return count;
}
""",
    "allocate": """\
/* The buffer, and GUARD bytes on each side, start as 0xFF, which is NaN. A size of 0 asks the library. */
enum { GUARD = 65536 };
typedef struct { ${desc}desc; dnnl_memory_t memory; unsigned char *bytes; size_t size; } tensor;
static tensor allocate(${desc}desc, size_t size) {
    tensor made = {desc, NULL, NULL, size ? size : dnnl_memory_desc_get_size(desc)};
    size_t whole = (made.size / GUARD + 4) * GUARD;
    made.bytes = (unsigned char *)memset(aligned_alloc(4096, whole), 0xFF, whole) + GUARD + 64;
    SET_UP(dnnl_memory_create(&made.memory, desc, engine, made.bytes));
    return made;
}
""",
    "reorder": """\
static void reorder(tensor from, tensor to, const_dnnl_primitive_attr_t attr) {
    dnnl_primitive_desc_t pd;
    dnnl_primitive_t primitive;
    SET_UP(dnnl_reorder_primitive_desc_create(&pd, from.desc, engine, to.desc, engine, attr));
    SET_UP(dnnl_primitive_create(&primitive, pd));
    tensor scratchpad = allocate(dnnl_primitive_desc_query_md(pd, dnnl_query_scratchpad_md, 0), 0);
    dnnl_exec_arg_t args[] = {
        {DNNL_ARG_FROM, from.memory}, {DNNL_ARG_TO, to.memory}, {DNNL_ARG_SCRATCHPAD, scratchpad.memory}};
    SET_UP(dnnl_primitive_execute(primitive, stream, 3, args));
    SET_UP(dnnl_stream_wait(stream));
}
""",
    "row_major": """\
/* A row-major tensor of the same dims. It is f32, unless the other is s32. */
static tensor row_major(tensor of, int *is_s32) {
    $row_major
    return allocate(desc, 0);
}
""",
    "FILL": """\
/* Set the elements in row-major order. If there are too few values, they repeat. */
#define FILL(to, values, attr) fill(to, values, sizeof values / sizeof *values, attr)
static void fill(tensor to, const double *values, size_t count, const_dnnl_primitive_attr_t attr) {
    int is_s32;
    tensor plain = row_major(to, &is_s32);
    for (size_t i = 0; i < plain.size / 4; ++i)
        if (is_s32) ((int32_t *)plain.bytes)[i] = values[i % count];
        else ((float *)plain.bytes)[i] = values[i % count];
    reorder(plain, to, attr);
}
""",
    "expect": """\
static void expect(int holds, const char *claim) {
    printf("%s: %s\\n", holds ? "ok" : "FAILED", claim);
    failed |= !holds;
}
""",
    "expect_element": """\
static void expect_element(tensor of, size_t row_major_index, const char *name, double low, double high) {
    int is_s32;
    tensor plain = row_major(of, &is_s32);
    reorder(of, plain, NULL);
    void *element = plain.bytes + 4 * row_major_index;
    double got = is_s32 ? (double)*(int32_t *)element : *(float *)element;
    char claim[256];
    snprintf(claim, sizeof claim, "%s is %.10g, and should be from %.10g to %.10g", name, got, low, high);
    expect(isnan(low) ? isnan(got) : low <= got && got <= high, claim);
}
""",
    "has_whole_guards": """\
static int has_whole_guards(tensor of) {
    for (int i = 0; i < GUARD; ++i)
        if (of.bytes[-1 - i] != 0xFF || of.bytes[of.size + i] != 0xFF) return 0;
    return 1;
}
""",
    "holds_only_elements": """\
/* Whether it equals a fresh copy of its elements, in which padding is zero and gaps are untouched. */
static int holds_only_elements(tensor of) {
    int is_s32;
    tensor plain = row_major(of, &is_s32), fresh = allocate(of.desc, of.size);
    reorder(of, plain, NULL);
    reorder(plain, fresh, NULL);
    return !memcmp(of.bytes, fresh.bytes, of.size);
}
""",
}


def used_by(code: str, major: int) -> list[str]:
    """The functions that `code` needs, in an order that C accepts."""
    found: list[str] = []
    for name, text in reversed(_FUNCTIONS.items()):
        if re.search(rf"\b{name}\(", "".join([code, *found])):
            found.insert(0, Template(text).substitute(_SPELLINGS[major]))
    return found
