/* A C interface to the Arm Compute Library's operators, which its own C API lacks.
 *
 * A function that can fail returns NULL, or a message that lives until the thread's next failure. No exception gets
 * through. Calls must not overlap: ACL has one scheduler for the whole process.
 */
#ifndef ACL_FFI_SHIM_H
#define ACL_FFI_SHIM_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { ACL_FFI_F32, ACL_FFI_F16, ACL_FFI_QASYMM8, ACL_FFI_QASYMM8_SIGNED } acl_ffi_data_type;
typedef enum { ACL_FFI_NCHW, ACL_FFI_NHWC } acl_ffi_layout;
typedef enum { ACL_FFI_MAX, ACL_FFI_AVG, ACL_FFI_L2 } acl_ffi_pool_type;

/* What to drive: the public NEPoolingLayer, or the kernel class under it. */
typedef enum { ACL_FFI_OPERATOR, ACL_FFI_KERNEL } acl_ffi_path;

typedef struct {
    uint32_t shape[4]; /* Innermost dimension first, as everywhere in ACL. */
    float scale;
    int32_t offset;
} acl_ffi_tensor;

typedef struct {
    uint32_t size, stride, before, after;
} acl_ffi_axis;

typedef struct {
    acl_ffi_path path;
    acl_ffi_data_type data_type;
    acl_ffi_layout layout;
    acl_ffi_pool_type pool_type;
    acl_ffi_tensor src, dst;
    acl_ffi_axis x, y;
    int32_t ceil, exclude_padding, indices;
} acl_ffi_problem;

typedef struct {
    int32_t start, end, step;
} acl_ffi_dimension;

typedef struct {
    const char *name;
    acl_ffi_dimension window[4];
    uint32_t border[4]; /* Left, right, top, bottom. */
    int32_t is_parallelisable;
} acl_ffi_description;

typedef struct acl_ffi_pooling acl_ffi_pooling;

/* "<digest of this source> <version of the ACL it was compiled for>" */
const char *acl_ffi_stamp(void);

/* The loaded ACL's own account of its version and build options. */
const char *acl_ffi_build_information(void);

/* The class that ACL_FFI_KERNEL drives. */
const char *acl_ffi_kernel_class(void);

/* An operator must run with the thread count that it was created with. */
const char *acl_ffi_set_num_threads(uint32_t count);

const char *acl_ffi_validate(const acl_ffi_problem *problem);

/* Validates, then configures. */
const char *acl_ffi_create(const acl_ffi_problem *problem, acl_ffi_pooling **pooling, acl_ffi_description *description);

/* Buffers are dense. They are used in place if zero_copy is set and ACL wants no padding around them.
 * window is four dimensions, or NULL for the whole; NEPoolingLayer always runs the whole. */
const char *acl_ffi_run(acl_ffi_pooling *pooling, const void *src, void *dst, void *indices,
                        const acl_ffi_dimension *window, int32_t zero_copy);

void acl_ffi_destroy(acl_ffi_pooling *pooling);

/* Every other operator is one of ACL's function classes, and is reached by that class's name. */

typedef struct {
    const char *data_type; /* ACL's name for it, or NULL if there is no such operand. */
    uint32_t rank, shape[5];
    uint32_t scale_count;
    const float *scales;
    int32_t offset;
} acl_ffi_operand;

typedef struct {
    const char *name, *word; /* A setting's value is a word or a number. */
    double number;
} acl_ffi_setting;

typedef struct {
    const char *function, *layout;
    acl_ffi_operand src, weights, bias, dst;
    uint32_t setting_count;
    const acl_ffi_setting *settings;
} acl_ffi_request;

typedef struct acl_ffi_function acl_ffi_function;

const char *acl_ffi_function_validate(const acl_ffi_request *request);

/* Validates, configures, and prepares the weights and the bias, which must outlive the function.
 * method is how ACL chose to compute a convolution, and NULL for other functions. */
const char *acl_ffi_function_create(const acl_ffi_request *request, const void *weights, const void *bias,
                                    int32_t zero_copy, acl_ffi_function **function, const char **method);

const char *acl_ffi_function_run(acl_ffi_function *function, const void *src, void *dst, int32_t zero_copy);

void acl_ffi_function_destroy(acl_ffi_function *function);

#ifdef __cplusplus
}
#endif

#endif
