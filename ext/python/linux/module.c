#include "module.h"

#include <pthread.h>

#include "host/mapping.h"

PyObject *none_unless(int failed)
{
    return failed ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

int as_boot_id(PyObject *object, void *target)
{
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);

    if (text && size == BOOT_ID_SIZE)
        memcpy(target, text, BOOT_ID_SIZE);
    else if (text)
        PyErr_SetString(PyExc_ValueError, "a boot id has 36 characters");
    return text && size == BOOT_ID_SIZE;
}

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "huygens.linux._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);

    /* A child can be born into another time namespace. */
    clock_find_namespace();
    pthread_atfork(NULL, NULL, clock_find_namespace);
    if (module && (PyModule_AddType(module, &ReaderType) || PyModule_AddType(module, &ProberType) ||
                   PyModule_AddFunctions(module, reader_functions) || PyModule_AddFunctions(module, prober_functions) ||
                   PyModule_AddFunctions(module, page_functions) || PyModule_AddFunctions(module, clock_functions) ||
                   PyModule_AddFunctions(module, datagram_functions) ||
                   PyModule_AddIntConstant(module, "PAGE_SIZE", sizeof(struct page)) ||
                   PyModule_AddIntConstant(module, "BRACKET_RING_SIZE", sizeof(struct bracket_ring)) ||
                   PyModule_AddIntMacro(module, OUTCOME_NOT_RUNNING) ||
                   PyModule_AddIntMacro(module, OUTCOME_NOT_SYNCED) ||
                   PyModule_AddIntMacro(module, OUTCOME_AMBIGUOUS)))
        Py_CLEAR(module);
    return module;
}
