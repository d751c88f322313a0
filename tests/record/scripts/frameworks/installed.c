/* A Python extension that looks like one with CUDA kernels. It declares what it needs of Python's stable ABI. */
__attribute__((section(".nv_fatbin"), used)) static const char kernels[] = "none";

static void *identity(void *module, void *tensor) {
    extern void Py_IncRef(void *);
    Py_IncRef(tensor);
    return tensor;
}

enum { ONE_ARGUMENT = 8 };
static struct { const char *name; void *function; int flags; const char *doc; } methods[] = {
    {"add_one", identity, ONE_ARGUMENT}, {"launch", identity, ONE_ARGUMENT}, {0}};
static struct { long references; void *base[4]; const char *name, *doc; long size; void *rest[5]; } definition = {
    1, {0}, "installed", 0, -1, {methods}};

void *PyInit_installed(void) {
    extern void *PyModule_Create2(void *, int);
    return PyModule_Create2(&definition, 3);
}
