/* A oneDNN 3.x that is linked to the real one and spoils one thing, named by the variable SPOIL.
   If SPOIL_ONLY is set, it spoils only the kernels that it lists, as " kind/name " with the kind's number. */
#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { int number; void *memory; } argument;
enum { SRC = 1, DST = 17, SCRATCHPAD = 80, DIFF_SRC = 129, QUERY_KIND = 2, QUERY_KERNEL_NAME = 8, UNIMPLEMENTED = 3 };

int dnnl_memory_get_data_handle(void *, void *), dnnl_memory_get_memory_desc(void *, void **);
int dnnl_primitive_get_primitive_desc(void *, void **), dnnl_primitive_desc_query(void *, int, int, void *);
size_t dnnl_memory_desc_get_size(void *);
int omp_get_max_threads(void);

#define REAL(name) ((__typeof__(&name))dlsym(dlopen(REAL_PATH, RTLD_NOW), #name))

static int spoils(const char *what) { return !strcmp(getenv("SPOIL"), what); }

__attribute__((constructor)) static void on_load(void) {
    if (spoils("load")) abort();
}

/* The f32 elements of an argument, or null. */
static float *find(int number, int count, const argument *arguments, size_t *length) {
    for (int i = 0; i < count; ++i) {
        if (arguments[i].number != number) continue;
        float *data;
        void *desc;
        dnnl_memory_get_data_handle(arguments[i].memory, &data);
        dnnl_memory_get_memory_desc(arguments[i].memory, &desc);
        *length = dnnl_memory_desc_get_size(desc) / sizeof(float);
        return data;
    }
    return NULL;
}

static int is_named(void *primitive, const char *prefix) {
    void *desc;
    const char *name;
    dnnl_primitive_get_primitive_desc(primitive, &desc);
    dnnl_primitive_desc_query(desc, QUERY_KERNEL_NAME, 0, &name);
    return !strncmp(name, prefix, strlen(prefix));
}

static int is_reference(void *primitive) { return is_named(primitive, "ref"); }

static int is_spared(void *primitive) {
    void *desc;
    int kind;
    const char *name, *only = getenv("SPOIL_ONLY");
    char entry[128];
    dnnl_primitive_get_primitive_desc(primitive, &desc);
    dnnl_primitive_desc_query(desc, QUERY_KIND, 0, &kind);
    dnnl_primitive_desc_query(desc, QUERY_KERNEL_NAME, 0, &name);
    snprintf(entry, sizeof entry, " %d/%s ", kind, name);
    return only && !strstr(only, entry);
}

/* Whether what ran earlier in this process spoils this run. An output of 7 or of 11 elements leaves a mark. */
static int is_poisoned(void *primitive, size_t length) {
    static int seen_7, seen_11, seen_simple;
    int poisoned = 0;
    if (spoils("poison") || spoils("poison-crash")) poisoned = seen_7 && length != 7;
    if (spoils("poison-pair")) poisoned = seen_7 && seen_11;
    if (spoils("poison-kernel")) poisoned = seen_simple && is_reference(primitive);
    if (spoils("poison-error")) poisoned = seen_7 || length == 7;
    seen_7 |= length == 7, seen_11 |= length == 11, seen_simple |= is_named(primitive, "simple_nhwc");
    return poisoned && length != 11;
}

/* Takes the first character off the file SPOIL_PLAN, which all processes share. An x spoils this run. */
static int is_planned(void) {
    char plan[64] = {0};
    FILE *file = fopen(getenv("SPOIL_PLAN"), "r");
    size_t length = fread(plan, 1, sizeof plan - 1, file);
    fputs(plan + (length > 0), file = freopen(getenv("SPOIL_PLAN"), "w", file));
    fclose(file);
    return plan[0] == 'x';
}

int dnnl_primitive_execute(void *primitive, void *stream, int count, const argument *arguments) {
    if (is_spared(primitive)) return REAL(dnnl_primitive_execute)(primitive, stream, count, arguments);
    if (spoils("idle")) return 0;
    if (spoils("crash") || (spoils("crash-fast") && !is_reference(primitive))) raise(SIGSEGV);
    if (spoils("exit")) _exit(0);
    while (spoils("hang")) pause();
    size_t length, other;
    float *out = find(DIFF_SRC, count, arguments, &length);
    if (!out && !(out = find(DST, count, arguments, &length))) /* nothing to spoil */
        return REAL(dnnl_primitive_execute)(primitive, stream, count, arguments);
    float first = out[0];
    int status = REAL(dnnl_primitive_execute)(primitive, stream, count, arguments);
    if (spoils("element") || (spoils("reference") && is_reference(primitive))) out[0] += 0.01f;
    if (spoils("three-threads") && REAL(omp_get_max_threads)() == 3) out[0] += 1000;
    if (spoils("planned") && is_planned()) out[0] += 1000;
    if (is_poisoned(primitive, length)) {
        if (spoils("poison-crash")) raise(SIGSEGV);
        if (spoils("poison-error")) return 5;
        out[0] += 1000;
    }
    if (spoils("unwritten")) out[0] = first;
    if (spoils("overrun")) out[length] = 0;
    if (spoils("underrun")) out[-1] = 0;
    if (spoils("last")) out[length - 1] = 1;
    for (size_t i = 0; i < length; ++i) {
        if (spoils("scaled")) out[i] *= 1.01f;
        if (spoils("half") && i >= length / 2) out[i] = 0;
        if (spoils("nan") && i == length - 1) out[i] = NAN;
    }
    if (spoils("gap")) out[1] = 1;
    if (spoils("input")) find(SRC, count, arguments, &other)[0] += 1;
    float *scratchpad = find(SCRATCHPAD, count, arguments, &other);
    if (spoils("scratchpad") && scratchpad) scratchpad[other + 1] = 0;
    return spoils("error") ? 5 : status;
}

int dnnl_reduction_primitive_desc_create(void **desc, void *engine, int algorithm, void *src, void *dst, float p,
                                         float eps, void *attr) {
    if (spoils("refuse")) return UNIMPLEMENTED;
    return REAL(dnnl_reduction_primitive_desc_create)(desc, engine, algorithm, src, dst, p, spoils("eps") ? 0 : eps, attr);
}

int dnnl_primitive_create(void **primitive, void *desc) {
    if (spoils("crash-early")) raise(SIGSEGV);
    return REAL(dnnl_primitive_create)(primitive, desc);
}
