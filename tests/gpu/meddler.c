/* Passes calls on to the real cuBLAS in MEDDLE_CUBLAS, and meddles on one host.
 *
 * On MEDDLE_SPOILS it overwrites two bytes of the fifth product. On MEDDLE_CROWDS it first starts the command
 * MEDDLE_RIVAL and waits for its first line, so that a rival comes only after the GPU was seen to be free.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int here(const char *variable) {
    char name[64];
    gethostname(name, sizeof name);
    return getenv(variable) && !strcmp(getenv(variable), name);
}

static void *real(const char *library, const char *name) { return dlsym(dlopen(library, RTLD_LAZY), name); }

int cublasCreate_v2(void **handle) {
    if (here("MEDDLE_CROWDS")) fgetc(popen(getenv("MEDDLE_RIVAL"), "r"));
    return ((int (*)(void **))real(getenv("MEDDLE_CUBLAS"), "cublasCreate_v2"))(handle);
}

#define PARAMETERS void *handle, int ta, int tb, int m, int n, int k, void *alpha, void *a, int a_type, int lda, \
    void *b, int b_type, int ldb, void *beta, char *c, int c_type, int ldc, int compute, int algorithm

int cublasGemmEx(PARAMETERS) {
    static int (*multiply)(PARAMETERS), calls;
    if (!multiply) multiply = real(getenv("MEDDLE_CUBLAS"), "cublasGemmEx");
    int status = multiply(handle, ta, tb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
                          compute, algorithm);
    if (++calls == 5 && here("MEDDLE_SPOILS"))
        ((int (*)(void *, int, size_t))real("libcuda.so.1", "cuMemsetD8_v2"))(c + 2ul * m * n - 1234, 0xff, 2);
    return status;
}
